# On OpenShift the service CA issues the webhook's certificate, so cert-manager is not needed.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: store-system

resources:
  - ../crd
  - ../rbac
  - ../manager
  - ../webhook

patches:
  - patch: |
      apiVersion: v1
      kind: Service
      metadata:
        name: store-webhook
        annotations:
          service.beta.openshift.io/serving-cert-secret-name: store-webhook
  - patch: |
      apiVersion: admissionregistration.k8s.io/v1
      kind: ValidatingWebhookConfiguration
      metadata:
        name: store-webhook
        annotations:
          cert-manager.io/inject-ca-from: null
          service.beta.openshift.io/inject-cabundle: "true"
