apiVersion: v1
kind: ServiceAccount
metadata:
  name: catalog-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: catalog-operator
rules:
  - {apiGroups: [operators.coreos.com], resources: [catalogsources], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods, events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: catalog-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: catalog-operator}
subjects:
  - {kind: ServiceAccount, name: catalog-operator, namespace: openshift-marketplace}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: catalog-operator
spec:
  selector:
    matchLabels: {name: catalog-operator}
  template:
    metadata:
      labels: {name: catalog-operator}
    spec:
      serviceAccountName: catalog-operator
      nodeSelector:
        node-role.kubernetes.io/master: ""
      tolerations:
        - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
      containers:
        - name: operator
          image: stand-in.test/catalog-operator
          env:
            - {name: OPERAND_IMAGE, value: stand-in.test/operand}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
