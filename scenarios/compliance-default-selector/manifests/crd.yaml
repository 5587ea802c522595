apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: compliancescans.compliance.openshift.io
spec:
  group: compliance.openshift.io
  scope: Namespaced
  names: {kind: ComplianceScan, plural: compliancescans}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
