apiVersion: v1
kind: ServiceAccount
metadata:
  name: openshift-descheduler-operand
