apiVersion: operator.openshift.io/v1
kind: KubeDescheduler
metadata:
  name: cluster
