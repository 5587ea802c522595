name: windows-node
title: Linux pods keep off an untainted Windows node
description: >-
  A Linux image cannot start on Windows, and only a node selector keeps it away.
bug: https://github.com/kubernetes-sigs/security-profiles-operator/pull/96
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
    - {name: windows, os: windows}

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
      onlyIfOn: [control-plane, worker] # leaves out workloads that are meant for Windows alone
      nodes: kubernetes.io/os=linux
      allowEmpty: true
