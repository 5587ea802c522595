apiVersion: v1
kind: Pod
metadata:
  name: ${name}-${node}-pod
  labels: {workload: scanner}
spec:
  nodeSelector:
    kubernetes.io/hostname: ${node}
  tolerations:
    - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
  containers:
    - name: scanner
      image: ${image}
