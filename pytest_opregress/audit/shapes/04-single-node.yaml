name: single-node
title: A rolling restart completes on a single node
description: >-
  With required anti-affinity or a host port, the new pod cannot start beside the old one, and the
  rollout stalls.
bug: https://github.com/Mellanox/nvidia-k8s-ipam/pull/28
tags: [audit]

cluster:
  nodes:
    - {name: single, role: control-plane, taints: []}

notInASuite: a restart

steps:
  - expect: {pods: all, state: [Running, Succeeded]}
  - restart: {object: deployment/*, allowEmpty: true}
