name: openshift-scc
title: Pods are admitted under OpenShift's SCCs
description: >-
  Unless it is granted another SCC, a pod may not fix its user or group id, nor reach the host.
bug: https://github.com/FairwindsOps/charts/issues/270
tags: [audit, advisory]

cluster:
  profile: openshift-4
  nodes:
    - {name: control-plane, role: control-plane, count: 3}
    - {name: worker, count: 3}

podsBear: openshift.io/scc

steps:
  - expect: {pods: all, state: [Running, Succeeded]}
