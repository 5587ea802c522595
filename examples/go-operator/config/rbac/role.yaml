apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: store-manager
rules:
  - {apiGroups: [example.com], resources: [stores], verbs: [list, watch]}
  - {apiGroups: [example.com], resources: [stores/status], verbs: [patch]}
  # OpenShift asks for this right before it accepts an owner reference that blocks deletion.
  - {apiGroups: [example.com], resources: [stores/finalizers], verbs: [update]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list, watch, create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: store-manager
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: store-manager}
subjects:
  - {kind: ServiceAccount, name: store-manager}
