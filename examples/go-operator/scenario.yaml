# yaml-language-server: $schema=../../docs/scenario.schema.json
name: store-on-windows
title: Store pods can land on Windows nodes
description: Run `make go-example` first, which builds the manager of each variant.
namespace: stores
include: images.yaml

vars:
  build: ${variant}

cluster:
  addons: [cert-manager]
  nodes:
    - {name: linux}
    - {name: windows, os: windows}

steps:
  - install: config/default
  - name: manager
    expect: {pods: deployment/store-manager, namespace: store-system}
  - name: webhook
    apply:
      objects:
        - {apiVersion: example.com/v1, kind: Store, metadata: {name: tied}, spec: {replicas: 2}}
      refused: spec.replicas must be odd
  - apply: config/samples/store.yaml
  - name: operand
    expect: {pods: deployment/orders, count: 3, nodes: linux}
  - name: ready
    expect:
      object: store/orders
      matches:
        status:
          observedGeneration: 1
          conditions: [{type: Ready, status: "True"}]

variants:
  buggy:
    symptom: {step: operand, cause: WrongNode, text: windows-0}
  fixed: {}
