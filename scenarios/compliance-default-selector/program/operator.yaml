name: compliance-operator
watch: /apis/compliance.openshift.io/v1alpha1/namespaces/openshift-compliance/compliancescans
assets:
  - {file: assets/result-server.yaml}
  - {file: assets/scan-pod.yaml, perNode: true}
