apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: store-self-signed
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: store-webhook
spec:
  secretName: store-webhook
  dnsNames: [store-webhook.store-system.svc]
  issuerRef: {kind: Issuer, name: store-self-signed}
