# The obvious first remedy: let the operator run on a worker.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: compliance-operator
spec:
  selector:
    matchLabels: {name: compliance-operator}
  template:
    metadata:
      labels: {name: compliance-operator}
    spec:
      serviceAccountName: compliance-operator
      tolerations:
        - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
      containers:
        - name: operator
          image: stand-in.test/compliance-operator
          env:
            - {name: OPERAND_IMAGE, value: stand-in.test/operand}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
