apiVersion: apps/v1
kind: Deployment
metadata:
  name: ${name}-rs
spec:
  selector:
    matchLabels: {workload: resultserver}
  template:
    metadata:
      labels: {workload: resultserver}
    spec:
      containers:
        - name: result-server
          image: ${image}
