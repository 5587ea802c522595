apiVersion: v1
kind: Service
metadata:
  name: store-webhook
spec:
  selector: {app.kubernetes.io/name: store-manager}
  ports:
    - {port: 443, targetPort: webhook}
