name: compute-quota
title: Pods are admitted under a compute quota
description: >-
  A quota on CPU and memory refuses a pod if any of its containers, sidecars included, does not state
  them.
bug: https://github.com/cert-manager/aws-privateca-issuer/pull/66
tags: [audit, advisory]
namespace: ${namespace}

vars:
  operator: path/to/your/operator # anything that `apply` takes, relative to this file
  namespace: operator
  values: "" # a Helm values file

cluster:
  nodes:
    - {name: control-plane, role: control-plane, count: 3}
    - {name: worker, count: 3}

steps:
  - apply:
      objects:
        - apiVersion: v1
          kind: ResourceQuota
          metadata: {name: audit-compute}
          spec:
            hard: {requests.cpu: "1000", requests.memory: 4Ti, limits.memory: 4Ti}
  - apply:
      path: ${operator}
      namespace: ${namespace}
      values: ${values}
      missingCRDs: stub
      missingSecrets: stub
      missingNamespaces: stub
      missingVolumes: stub
      unservedAPIs: skip
  - expect: {pods: all, state: [Running, Succeeded]}
