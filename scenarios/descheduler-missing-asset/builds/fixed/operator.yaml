name: openshift-cluster-kube-descheduler-operator
watch: /apis/operator.openshift.io/v1/namespaces/openshift-kube-descheduler-operator/kubedeschedulers
assets:
  - file: assets/kube-descheduler/configmap.yaml
  - file: assets/kube-descheduler/service.yaml
  - file: assets/kube-descheduler/operandserviceaccount.yaml
  - file: assets/kube-descheduler/deployment.yaml
