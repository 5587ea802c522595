name: single-node
title: A rolling restart completes on a single node
description: >-
  With required anti-affinity or a host port, the new pod cannot start beside the old one, and the
  rollout stalls.
bug: https://github.com/Mellanox/nvidia-k8s-ipam/pull/28
tags: [audit]
namespace: ${namespace}

vars:
  operator: path/to/your/operator # anything that `apply` takes, relative to this file
  namespace: operator
  values: "" # a Helm values file

cluster:
  nodes:
    - {name: single, role: control-plane, taints: []}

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
  - restart: {object: deployment/*, allowEmpty: true}
