apiVersion: example.com/v1
kind: Store
metadata:
  name: orders
spec:
  replicas: 3
