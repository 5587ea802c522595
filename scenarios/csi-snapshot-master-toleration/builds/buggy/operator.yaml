name: csi-snapshot-controller-operator
watch: /apis/operator.openshift.io/v1/csisnapshotcontrollers
assets:
  - file: deployment.yaml
