name: restricted-pod-security
title: Pods are admitted under restricted Pod Security
description: >-
  Pods must meet the restricted level, or their namespace must be labelled with the level that they
  need.
bug: https://github.com/openshift/dpu-operator/pull/108
tags: [audit, advisory]

cluster:
  podSecurity: restricted
  nodes:
    - {name: control-plane, role: control-plane, count: 3}
    - {name: worker, count: 3}

steps:
  - expect: {pods: all, state: [Running, Succeeded]}
