apiVersion: apps/v1
kind: Deployment
metadata:
  name: ${name}
spec:
  selector:
    matchLabels: {marketplace.catalog: "${name}"}
  template:
    metadata:
      labels: {marketplace.catalog: "${name}"}
    spec:
      containers:
        - name: registry
          image: ${image}
