name: compute-quota
title: Pods are admitted under a compute quota
description: >-
  A quota on CPU and memory refuses a pod if any of its containers, sidecars included, does not state
  them.
bug: https://github.com/cert-manager/aws-privateca-issuer/pull/66
tags: [audit, advisory]

cluster:
  nodes:
    - {name: control-plane, role: control-plane, count: 3}
    - {name: worker, count: 3}

isNamespaced: true

before:
  - name: the cluster's quota
    apply:
      objects:
        - apiVersion: v1
          kind: ResourceQuota
          metadata: {name: audit-compute}
          spec:
            hard: {requests.cpu: "1000", requests.memory: 4Ti, limits.memory: 4Ti}

steps:
  - expect: {pods: all, state: [Running, Succeeded]}
