name: control-plane-taint
title: A DaemonSet that tolerates the master taint also tolerates its successor
description: >-
  Kubernetes renamed the control plane's taint. A DaemonSet that knows only the old name silently
  misses those nodes.
bug: https://github.com/flatcar/flatcar-linux-update-operator/issues/176
tags: [audit]

cluster:
  nodes:
    - {name: control-plane, role: control-plane, labels: {node-role.kubernetes.io/master: ""}}
    - name: master
      role: control-plane
      labels: {node-role.kubernetes.io/master: ""}
      taints: ["node-role.kubernetes.io/master:NoSchedule"]
    - {name: worker, count: 3}

steps:
  - expect: {pods: daemonset/*, onlyIfOn: master, everyNode: control-plane, state: Scheduled, allowEmpty: true}
