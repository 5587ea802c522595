name: tainted-workers
title: Pods run when every worker is tainted
description: >-
  Where all workers are dedicated, a workload needs a toleration to run at all, and an agent needs one
  to cover them.
bug:
  - https://bugzilla.redhat.com/show_bug.cgi?id=1881359
  - https://github.com/scalyr/scalyr-agent-2/pull/752
tags: [audit, advisory]

cluster:
  nodes:
    - {name: control-plane, role: control-plane, count: 3}
    - {name: worker, count: 3, taints: ["dedicated=app:NoSchedule"]}

remedy: let users set tolerations; an agent for every node can tolerate all taints

steps:
  - expect: {pods: all, state: [Running, Succeeded]}
  # A DaemonSet that would cover the workers but for their taint.
  - nodes: {select: kubernetes.io/hostname=worker-0, taints: []}
  - expect: {pods: daemonset/*, onlyIfOn: worker, everyNode: worker, state: Scheduled, allowEmpty: true}
