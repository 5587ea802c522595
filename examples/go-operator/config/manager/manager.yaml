apiVersion: v1
kind: Namespace
metadata:
  name: store-system
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: store-manager
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: store-manager}
  template:
    metadata:
      labels: {app.kubernetes.io/name: store-manager}
    spec:
      serviceAccountName: store-manager
      nodeSelector: {kubernetes.io/os: linux}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: manager
          image: controller:latest
          # The tag `latest` would otherwise be pulled even where the image has been loaded.
          imagePullPolicy: IfNotPresent
          args: [--leader-elect]
          env:
            - {name: OPERAND_IMAGE, value: "example.com/operand:1"}
          ports:
            - {name: probes, containerPort: 8081}
            - {name: webhook, containerPort: 9443}
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 2
          resources:
            requests: {cpu: 10m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            # This is where controller-runtime looks by default.
            - {name: certificate, mountPath: /tmp/k8s-webhook-server/serving-certs, readOnly: true}
      volumes:
        - name: certificate
          secret: {secretName: store-webhook}
