apiVersion: v1
kind: Pod
metadata:
  name: ${name}-registry
  labels:
    olm.catalogSource: ${name}
spec:
  nodeSelector:
    beta.kubernetes.io/os: linux
  tolerations:
    - operator: Exists
  containers:
    - name: registry-server
      image: ${image}
