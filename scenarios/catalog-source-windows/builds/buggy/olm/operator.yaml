name: catalog-operator
watch: /apis/operators.coreos.com/v1alpha1/namespaces/openshift-marketplace/catalogsources
assets:
  - file: registry-pod.yaml
