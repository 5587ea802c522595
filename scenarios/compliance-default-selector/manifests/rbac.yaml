apiVersion: v1
kind: ServiceAccount
metadata:
  name: compliance-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: compliance-operator
rules:
  - {apiGroups: [compliance.openshift.io], resources: [compliancescans], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [""], resources: [pods, events], verbs: [create]}
  - {apiGroups: [apps], resources: [deployments], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: compliance-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: compliance-operator}
subjects:
  - {kind: ServiceAccount, name: compliance-operator, namespace: openshift-compliance}
