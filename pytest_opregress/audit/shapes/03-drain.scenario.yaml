name: drain
title: The nodes can be drained
description: >-
  An upgrade drains each node in turn, and a PodDisruptionBudget that allows no disruption stops it.
  The control plane is drained too, so that a pod cannot pass by the luck of having landed there.
bug: https://github.com/tektoncd/pipeline/issues/3654
tags: [audit]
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
      path: ${operator}
      namespace: ${namespace}
      values: ${values}
      missingCRDs: stub
      missingSecrets: stub
      missingNamespaces: stub
      missingVolumes: stub
      unservedAPIs: skip
  - expect: {pods: all, state: [Running, Succeeded]}
  - drain: [control-plane, worker]
  - expect: {pods: all, state: [Running, Succeeded]}
