name: tainted-workers
title: Pods run when every worker is tainted
description: >-
  Where all workers are dedicated, a workload needs a toleration to run at all, and an agent needs one
  to cover them.
bug:
  - https://bugzilla.redhat.com/show_bug.cgi?id=1881359
  - https://github.com/scalyr/scalyr-agent-2/pull/752
tags: [audit, advisory]
namespace: ${namespace}

vars:
  operator: path/to/your/operator # anything that `apply` takes, relative to this file
  namespace: operator
  values: "" # a Helm values file

cluster:
  nodes:
    - {name: control-plane, role: control-plane, count: 3}
    - {name: worker, count: 3, taints: ["dedicated=app:NoSchedule"]}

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
  # A DaemonSet that would cover the workers but for their taint.
  - nodes: {select: kubernetes.io/hostname=worker-0, taints: []}
  - expect: {pods: daemonset/*, onlyIfOn: worker, everyNode: worker, state: Scheduled, allowEmpty: true}
