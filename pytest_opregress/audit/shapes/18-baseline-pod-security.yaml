name: baseline-pod-security
title: Pods are admitted under baseline Pod Security
description: >-
  Talos and others enforce the baseline level, so a pod that reaches the host needs a labelled
  namespace.
bug: https://github.com/metallb/metallb/issues/1457
tags: [audit, advisory]

cluster:
  podSecurity: baseline
  nodes:
    - {name: control-plane, role: control-plane, count: 3}
    - {name: worker, count: 3}

steps:
  - expect: {pods: all, state: [Running, Succeeded]}
