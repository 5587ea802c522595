name: k3s-labels
title: Node selectors work with k3s's role labels
description: >-
  k3s and RKE2 give the role labels the value "true", so a selector for the empty value matches no
  node.
bug: https://github.com/kubernetes-csi/csi-driver-nfs/issues/407
tags: [audit, advisory]

cluster:
  nodes:
    - name: server
      role: control-plane
      count: 3
      taints: []
      labels: {node-role.kubernetes.io/control-plane: "true"}
    - {name: agent, count: 3}

remedy: select the role with a node affinity whose operator is Exists

steps:
  - expect: {pods: all, state: [Running, Succeeded]}
