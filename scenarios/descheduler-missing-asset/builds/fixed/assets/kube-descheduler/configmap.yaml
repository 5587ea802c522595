apiVersion: v1
kind: ConfigMap
metadata:
  name: cluster
data:
  policy.yaml: "kind: DeschedulerPolicy"
