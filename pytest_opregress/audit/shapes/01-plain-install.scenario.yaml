name: plain-install
title: The operator installs on a stock cluster
description: >-
  Every workload must start on a cluster as kubeadm makes it. One way to fail is to select the
  `master` node label, which kubeadm no longer sets.
bug: https://github.com/dell/csm/issues/319
tags: [audit, baseline]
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
