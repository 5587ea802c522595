# kind must have something to apply here. The pod network itself is made by prepare-node.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pod-network
  namespace: kube-system
