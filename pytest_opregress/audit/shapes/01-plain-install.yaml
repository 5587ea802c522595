name: plain-install
title: The operator installs on a stock cluster
description: >-
  Every workload must start on a cluster as kubeadm makes it. One way to fail is to select the
  `master` node label, which kubeadm no longer sets.
bug: https://github.com/dell/csm/issues/319
tags: [audit, baseline]

cluster:
  nodes:
    - {name: control-plane, role: control-plane, count: 3}
    - {name: worker, count: 3}

steps:
  - expect: {pods: all, state: [Running, Succeeded]}
