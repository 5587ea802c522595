apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: caches.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Cache, plural: caches}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cache-operator
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cache-operator
rules:
  - {apiGroups: [example.com], resources: [caches], verbs: [list, watch, patch]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [deployments], verbs: [create]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cache-operator
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cache-operator}
subjects:
  - {kind: ServiceAccount, name: cache-operator, namespace: caches}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cache-operator
spec:
  selector:
    matchLabels: {name: cache-operator}
  template:
    metadata:
      labels: {name: cache-operator}
    spec:
      serviceAccountName: cache-operator
      nodeSelector: {kubernetes.io/os: linux}
      containers:
        - name: operator
          image: example.com/cache-operator
          env:
            - {name: CACHE_IMAGE, value: "memcached:1.6"}
          envFrom:
            - configMapRef: {name: cache-operator, optional: true}
