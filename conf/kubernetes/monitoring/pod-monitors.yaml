# Each has a job of its own. Under the job `burstscale`, they would hide a daemon that is down.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: burstscale-activator
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: burstscale-activator
  podMetricsEndpoints:
    - port: stats
      interval: 15s
      # A series keeps its revision's namespace.
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: burstscale-activator}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: burstscale-sidecar
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels:
      burstscale/sidecar: "true"
  podMetricsEndpoints:
    - port: http-autometric
      interval: 15s
      honorLabels: true
      relabelings:
        - {action: replace, targetLabel: job, replacement: burstscale-sidecar}
        # For a sidecar without --revision: the name of the pod's Deployment, Rollout or StatefulSet.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_controller_kind, __meta_kubernetes_pod_controller_name]
          regex: ReplicaSet;(.+)-[^-]+|StatefulSet;(.+)
          targetLabel: revision
          replacement: $1$2
