name: restricted-pod-security
title: Pods are admitted under restricted Pod Security
description: >-
  Pods must meet the restricted level, or their namespace must be labelled with the level that they
  need.
bug: https://github.com/openshift/dpu-operator/pull/108
tags: [audit, advisory]
namespace: ${namespace}

vars:
  operator: path/to/your/operator # anything that `apply` takes, relative to this file
  namespace: operator
  values: "" # a Helm values file

cluster:
  podSecurity: restricted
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
