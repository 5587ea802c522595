apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: stores.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Store, plural: stores}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [replicas]
              properties:
                replicas: {type: integer, format: int32, minimum: 1}
                nodeSelector: {type: object, additionalProperties: {type: string}}
                tolerations:
                  type: array
                  items:
                    type: object
                    properties:
                      key: {type: string}
                      operator: {type: string}
                      value: {type: string}
                      effect: {type: string}
                      tolerationSeconds: {type: integer, format: int64}
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
