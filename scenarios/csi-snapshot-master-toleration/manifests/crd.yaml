apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: csisnapshotcontrollers.operator.openshift.io
spec:
  group: operator.openshift.io
  scope: Cluster
  names: {kind: CSISnapshotController, plural: csisnapshotcontrollers}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
