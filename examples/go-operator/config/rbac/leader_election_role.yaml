apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: store-leader-election
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: store-leader-election
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: store-leader-election}
subjects:
  - {kind: ServiceAccount, name: store-manager}
