apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

# The certificate's DNS name and the webhook's annotation spell out this namespace, so change them with it.
namespace: store-system

resources:
  - ../crd
  - ../rbac
  - ../manager
  - ../webhook
  - ../certmanager
