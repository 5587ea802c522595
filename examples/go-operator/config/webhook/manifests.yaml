apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: store-webhook
  annotations:
    cert-manager.io/inject-ca-from: store-system/store-webhook
webhooks:
  - name: validate.stores.example.com
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: Fail
    clientConfig:
      service: {name: store-webhook, namespace: store-system, path: /validate-example-com-v1-store}
    rules:
      - {apiGroups: [example.com], apiVersions: [v1], resources: [stores], operations: [CREATE, UPDATE]}
