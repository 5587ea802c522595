apiVersion: v1
kind: ServiceAccount
metadata:
  name: csi-snapshot-controller-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: csi-snapshot-controller-operator
rules:
  - {apiGroups: [operator.openshift.io], resources: [csisnapshotcontrollers], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: csi-snapshot-controller-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: csi-snapshot-controller-operator}
subjects:
  - {kind: ServiceAccount, name: csi-snapshot-controller-operator, namespace: openshift-cluster-storage-operator}
