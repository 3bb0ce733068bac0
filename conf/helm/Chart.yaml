apiVersion: v2
name: burstscale
description: A request-driven autoscaler for Kubernetes workloads and Knative's revisions
type: application
version: 0.2.0
appVersion: 0.2.0
