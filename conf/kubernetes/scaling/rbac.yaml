# What `kubernetes.deployments: true` takes on top of ../base/rbac.yaml. Observing Deployments needs
# only the first two rules; the others are used once one is labelled burstscale/action=scale.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: burstscale-scaler
rules:
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch]
  # To compare our count with that of a Deployment's HPA, and to leave that Deployment alone.
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments/scale]
    verbs: [get, update]
  # To set pod-deletion-cost. Without it, a scale-down may remove a busy pod.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To tell whether another install that has scaled a Deployment still runs.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: burstscale-scaler
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: burstscale-scaler
subjects:
  - kind: ServiceAccount
    name: burstscale
    namespace: burstscale
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: burstscale-leases
  namespace: burstscale
rules:
  # No resourceNames: each shard has a Lease of its own, and reads the others'. Each revision under the goal policy has
  # one for what it has learned, and only those are ever deleted.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, create, update, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: burstscale-leases
  namespace: burstscale
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: burstscale-leases
subjects:
  - kind: ServiceAccount
    name: burstscale
    namespace: burstscale
