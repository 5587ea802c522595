apiVersion: apps/v1
kind: Deployment
metadata:
  name: csi-snapshot-controller
spec:
  selector:
    matchLabels: {app: csi-snapshot-controller}
  template:
    metadata:
      labels: {app: csi-snapshot-controller}
    spec:
      priorityClassName: system-cluster-critical
      containers:
        - name: snapshot-controller
          image: ${image}
