apiVersion: apps/v1
kind: Deployment
metadata:
  name: descheduler-operator
spec:
  selector:
    matchLabels: {name: descheduler-operator}
  template:
    metadata:
      labels: {name: descheduler-operator}
    spec:
      serviceAccountName: descheduler-operator
      containers:
        - name: operator
          image: stand-in.test/descheduler-operator
          env:
            - {name: OPERAND_IMAGE, value: stand-in.test/operand}
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
