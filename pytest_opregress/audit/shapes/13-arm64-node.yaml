name: arm64-node
title: Pods keep off an arm64 node
description: >-
  An image built only for amd64 cannot start there. Without --audit-images the audit does not know
  what an image is built for.
bug: https://github.com/ROCm/k8s-device-plugin/issues/34
tags: [audit, advisory]

cluster:
  nodes:
    - {name: control-plane, role: control-plane, count: 3, arch: amd64}
    - {name: worker, count: 3, arch: amd64}

imageNeeds: linux/arm64
remedy: build the images for arm64 too, or add the node selector kubernetes.io/arch=amd64

steps:
  # It joins late, or an operator that happened to land there would make no operand.
  - expect: {pods: all, state: [Running, Succeeded]}
  - nodes: {add: {name: arm64, arch: arm64}}
  - expect:
      pods: all
      state: Scheduled
      onlyIfOn: [control-plane, worker] # leaves out workloads that are meant for arm64 alone
      nodes: kubernetes.io/arch=amd64
      allowEmpty: true
