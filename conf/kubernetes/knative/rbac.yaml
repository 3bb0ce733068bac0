# What `kubernetes.knative-action: scale` takes on top of ../base/rbac.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: burstscale-knative
rules:
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [deployments/scale]
    verbs: [patch]
  # For the labels and annotations of a new ServerlessService.
  - apiGroups: [autoscaling.internal.knative.dev]
    resources: [podautoscalers]
    verbs: [get]
  - apiGroups: [autoscaling.internal.knative.dev]
    resources: [podautoscalers/status]
    verbs: [patch]
  # Never called. Some clusters, such as OpenShift, ask it of whoever names an owner with blockOwnerDeletion.
  - apiGroups: [autoscaling.internal.knative.dev]
    resources: [podautoscalers/finalizers]
    verbs: [update]
  - apiGroups: [networking.internal.knative.dev]
    resources: [serverlessservices]
    verbs: [create, patch]
  # To set pod-deletion-cost. Without it, a scale-down may remove a busy pod.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  # To tell of an annotation that is refused.
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: burstscale-knative
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: burstscale-knative
subjects:
  - kind: ServiceAccount
    name: burstscale
    namespace: burstscale
---
# If Knative lives in another namespace, change it here, in the binding and in network-policy.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: burstscale-knative
  namespace: knative-serving
rules:
  # No resourceNames: the names depend on the number of buckets.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update]
  # In a mesh, reports come through a Service of each Lease's name, which must lead to its holder.
  - apiGroups: [""]
    resources: [services]
    verbs: [get, create]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, create, update]
  # Knative before 1.22 keeps these in place of EndpointSlices.
  - apiGroups: [""]
    resources: [endpoints]
    verbs: [get, update]
  # For the number of buckets.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [config-leader-election]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: burstscale-knative
  namespace: knative-serving
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: burstscale-knative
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
  # Each revision under the goal policy has a Lease for what it has learned.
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
