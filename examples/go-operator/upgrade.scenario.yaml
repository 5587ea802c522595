# yaml-language-server: $schema=../../docs/scenario.schema.json
name: store-upgrade
title: An upgrade lets the pods of existing Stores land on Windows nodes
description: Run `make go-example` first, which builds the manager of each variant.
namespace: stores
include: images.yaml

cluster:
  addons: [cert-manager]
  nodes:
    - {name: linux}
    - {name: windows, os: windows}

# The release before the upgrade is the included `controller`, which is the fixed build.
images:
  controller:next:
    files:
      /manager: bin/${variant}/manager
    entrypoint: [/manager]
    user: "65532:65532"
    build:
      context: .
      args: {VARIANT: "${variant}"}

steps:
  - install: {path: config/default, release: store}
  - apply: config/samples/store.yaml
  - expect: {pods: deployment/orders, count: 3, nodes: linux}
  - install: {path: config/next, release: store}
  - expect: {pods: deployment/store-manager, namespace: store-system}
  - name: upgraded
    expect: {pods: deployment/orders, count: 3, nodes: linux}

variants:
  buggy:
    symptom: {step: upgraded, cause: WrongNode, text: windows-0}
  fixed: {}
