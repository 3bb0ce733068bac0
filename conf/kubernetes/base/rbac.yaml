# What `kubernetes.knative: true` takes. Nothing here can change the cluster.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: burstscale
  namespace: burstscale
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: burstscale-observer
rules:
  # The pods of revisions, and Knative's activators.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # For signals with a resource.
  - apiGroups: [metrics.k8s.io]
    resources: [pods]
    verbs: [list]
  # Not a Role, so that this file applies wherever Knative lives, and without Knative. A list passes
  # resourceNames because the daemon selects on metadata.name.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [config-autoscaler, config-network]
    verbs: [list, watch]
  - apiGroups: [autoscaling.internal.knative.dev]
    resources: [podautoscalers]
    verbs: [list, watch]
  # For their burstscale/ annotations. Knative copies those to the PodAutoscaler, but never removes one there.
  - apiGroups: [serving.knative.dev]
    resources: [revisions]
    verbs: [list, watch]
  - apiGroups: [networking.internal.knative.dev]
    resources: [serverlessservices]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: burstscale-observer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: burstscale-observer
subjects:
  - kind: ServiceAccount
    name: burstscale
    namespace: burstscale
