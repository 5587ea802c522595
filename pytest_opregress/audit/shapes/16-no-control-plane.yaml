name: no-control-plane
title: Pods run where the control plane has no nodes
description: >-
  EKS, GKE, AKS and hosted OpenShift show only workers.
bug: https://github.com/ROCm/gpu-operator/issues/23
tags: [audit, advisory]

cluster:
  nodes:
    - {name: worker, count: 3}

remedy: prefer the control plane's nodes, and do not require them

steps:
  - expect: {pods: all, state: [Running, Succeeded]}
