apiVersion: v1
kind: Service
metadata:
  name: metrics
spec:
  clusterIP: None
  selector: {app: descheduler}
  ports:
    - {name: https, port: 10258}
