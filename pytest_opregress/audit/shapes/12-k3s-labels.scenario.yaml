name: k3s-labels
title: Node selectors work with k3s's role labels
description: >-
  k3s and RKE2 give the role labels the value "true", so a selector for the empty value matches no
  node.
bug: https://github.com/kubernetes-csi/csi-driver-nfs/issues/407
tags: [audit, advisory]
namespace: ${namespace}

vars:
  operator: path/to/your/operator # anything that `apply` takes, relative to this file
  namespace: operator
  values: "" # a Helm values file

cluster:
  nodes:
    - name: server
      role: control-plane
      count: 3
      taints: []
      labels: {node-role.kubernetes.io/control-plane: "true", node-role.kubernetes.io/master: "true"}
    - {name: agent, count: 3}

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
