name: drain
title: The nodes can be drained
description: >-
  An upgrade drains each node in turn, and a PodDisruptionBudget that allows no disruption stops it.
  The control plane is drained too, so that a pod cannot pass by the luck of having landed there.
bug: https://github.com/tektoncd/pipeline/issues/3654
tags: [audit]

cluster:
  nodes:
    - {name: control-plane, role: control-plane, count: 3}
    - {name: worker, count: 3}

needsKind: PodDisruptionBudget

notInASuite: a drain

steps:
  - expect: {pods: all, state: [Running, Succeeded]}
  - drain: [control-plane, worker]
  - expect: {pods: all, state: [Running, Succeeded]}
