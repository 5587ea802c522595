apiVersion: apps/v1
kind: Deployment
metadata:
  name: descheduler
spec:
  selector:
    matchLabels: {app: descheduler}
  template:
    metadata:
      labels: {app: descheduler}
    spec:
      serviceAccountName: openshift-descheduler-operand
      volumes:
        - {name: policy, configMap: {name: cluster}}
      containers:
        - name: descheduler
          image: ${image}
          volumeMounts:
            - {name: policy, mountPath: /policy}
