name: fargate-node
title: DaemonSets keep off EKS's Fargate nodes
description: >-
  Fargate runs no DaemonSet, so one that tolerates its taint has a pod that stays Pending, and never
  rolls out.
bug: https://github.com/aws/amazon-cloudwatch-agent-operator/issues/183
tags: [audit, advisory]

cluster:
  nodes:
    - {name: control-plane, role: control-plane, count: 3}
    - {name: worker, count: 3}

remedy: add a node affinity for eks.amazonaws.com/compute-type NotIn fargate

steps:
  - nodes:
      add:
        name: fargate
        labels: {eks.amazonaws.com/compute-type: fargate}
        taints: ["eks.amazonaws.com/compute-type=fargate:NoSchedule"]
  - expect: {pods: daemonset/*, state: Scheduled, nodes: [control-plane, worker], onlyIfOn: worker, allowEmpty: true}
