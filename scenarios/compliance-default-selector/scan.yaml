apiVersion: compliance.openshift.io/v1alpha1
kind: ComplianceScan
metadata:
  name: example
