apiVersion: apps/v1
kind: Deployment
metadata:
  name: csi-snapshot-controller-operator
spec:
  selector:
    matchLabels: {name: csi-snapshot-controller-operator}
  template:
    metadata:
      labels: {name: csi-snapshot-controller-operator}
    spec:
      serviceAccountName: csi-snapshot-controller-operator
      priorityClassName: system-cluster-critical
      containers:
        - name: operator
          image: stand-in.test/csi-snapshot-controller-operator
          env:
            - {name: OPERAND_IMAGE, value: stand-in.test/operand}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
