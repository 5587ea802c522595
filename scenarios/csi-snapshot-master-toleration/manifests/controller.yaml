apiVersion: operator.openshift.io/v1
kind: CSISnapshotController
metadata:
  name: cluster
