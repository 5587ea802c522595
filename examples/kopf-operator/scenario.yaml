# yaml-language-server: $schema=../../docs/scenario.schema.json
name: cache-on-windows
title: Cache pods can land on Windows nodes
namespace: caches

cluster:
  nodes:
    - {name: linux}
    - {name: windows, os: windows}

images:
  example.com/cache-operator:
    run: ["${python}", -m, kopf, run, --standalone, --all-namespaces, cache_operator.py]
    build: .

steps:
  - only: [fixed]
    apply:
      objects:
        - {apiVersion: v1, kind: ConfigMap, metadata: {name: cache-operator}, data: {CACHE_OS: linux}}
  - apply: manifests
  - expect: {pods: deployment/cache-operator}
  - apply:
      objects:
        - {apiVersion: example.com/v1, kind: Cache, metadata: {name: pages}}
  - name: operand
    expect: {pods: deployment/pages, nodes: linux}

variants:
  buggy:
    symptom: {step: operand, cause: WrongNode, text: windows-0}
  fixed: {}
