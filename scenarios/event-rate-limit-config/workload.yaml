apiVersion: apps/v1
kind: Deployment
metadata:
  name: workload
spec:
  selector:
    matchLabels: {app: workload}
  template:
    metadata:
      labels: {app: workload}
    spec:
      containers:
        - name: workload
          image: stand-in.test/operand
