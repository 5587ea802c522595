name: arm64-node
title: Pods keep off an arm64 node
description: >-
  An image built only for amd64 cannot start there. The audit cannot see inside images: if yours are
  built for arm64 too, this finding does not apply.
bug: https://github.com/ROCm/k8s-device-plugin/issues/34
tags: [audit, advisory]
namespace: ${namespace}

vars:
  operator: path/to/your/operator # anything that `apply` takes, relative to this file
  namespace: operator
  values: "" # a Helm values file

cluster:
  nodes:
    - {name: control-plane, role: control-plane, count: 3, arch: amd64}
    - {name: worker, count: 3, arch: amd64}
    - {name: arm64, arch: arm64}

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
  - expect:
      pods: all
      state: Scheduled
      onlyIfOn: [control-plane, worker] # leaves out workloads that are meant for arm64 alone
      nodes: kubernetes.io/arch=amd64
      allowEmpty: true
