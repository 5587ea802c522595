# yaml-language-server: $schema=../../docs/scenario.schema.json
name: store-on-openshift
title: The operator runs under restricted-v2, with its webhook on the service CA's certificate
description: Run `make go-example` first, which builds the manager.
namespace: stores
include: images.yaml

cluster:
  profile: openshift-4
  nodes: [{name: worker}]

steps:
  - install: config/openshift
  - name: manager
    expect:
      pods: deployment/store-manager
      namespace: store-system
      cel: self.metadata.annotations["openshift.io/scc"] == "restricted-v2"
  - name: webhook
    apply:
      objects:
        - {apiVersion: example.com/v1, kind: Store, metadata: {name: tied}, spec: {replicas: 2}}
      refused: spec.replicas must be odd
  - apply: config/samples/store.yaml
  - name: operand
    expect:
      pods: deployment/orders
      count: 3
      cel: self.metadata.annotations["openshift.io/scc"] == "restricted-v2"
