apiVersion: v1
kind: ServiceAccount
metadata:
  name: marketplace-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: marketplace-operator
rules:
  - {apiGroups: [operators.coreos.com], resources: [catalogsources], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: marketplace-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: marketplace-operator}
subjects:
  - {kind: ServiceAccount, name: marketplace-operator, namespace: openshift-marketplace}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: marketplace-operator
spec:
  selector:
    matchLabels: {name: marketplace-operator}
  template:
    metadata:
      labels: {name: marketplace-operator}
    spec:
      serviceAccountName: marketplace-operator
      nodeSelector:
        node-role.kubernetes.io/master: ""
      tolerations:
        - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
      containers:
        - name: operator
          image: stand-in.test/marketplace-operator
          env:
            - {name: OPERAND_IMAGE, value: stand-in.test/operand}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
