apiVersion: v1
kind: ServiceAccount
metadata:
  name: descheduler-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: descheduler-operator
rules:
  - {apiGroups: [operator.openshift.io], resources: [kubedeschedulers], verbs: [list, watch]}
  - {apiGroups: [""], resources: [configmaps, services, serviceaccounts, events], verbs: [create]}
  - {apiGroups: [apps], resources: [deployments], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: descheduler-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: descheduler-operator}
subjects:
  - {kind: ServiceAccount, name: descheduler-operator, namespace: openshift-kube-descheduler-operator}
