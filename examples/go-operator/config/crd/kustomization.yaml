resources:
  - stores.yaml
