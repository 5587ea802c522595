# The next release, for upgrade.scenario.yaml. Only its image is new.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - ../default

images:
  - {name: controller, newTag: next}
