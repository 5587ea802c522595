title: API server will not start with an inline EventRateLimit configuration
description: |
  Kubernetes 1.9.0 to 1.9.2 (OpenShift 3.9) exited on a valid inline configuration of this admission
  plugin. The fixed variant is the true regression test: the server starts with that configuration,
  enforces the limit, and still runs a workload. The workload is simulated.

  No available binary has the defect, so the buggy variant simulates it: it names a kind that is not
  registered, which stops a real server in the same place.
bug: https://bugzilla.redhat.com/show_bug.cgi?id=1531439
tags: [admission]
namespace: rate-limited

cluster:
  admission:
    EventRateLimit:
      apiVersion: eventratelimit.admission.k8s.io/v1alpha1
      kind: ${kind}
      limits:
        - {type: Server, qps: 1, burst: 10}

images:
  stand-in.test/operand:
    build: ../stand-in/operand

steps:
  - name: the limit is enforced
    apply:
      repeat: 30
      refused: limit reached on type Server
      objects:
        - apiVersion: v1
          kind: Event
          metadata: {generateName: flood-}
          involvedObject: {kind: Pod, name: flood, namespace: rate-limited}
          reason: Flood
  - apply: workload.yaml
  - name: workload
    expect: {pods: deployment/workload, nodes: worker}

variants:
  buggy:
    standIn: a fault like the bug, which no available binary has
    vars: {kind: Unregistered}
    symptom: {cause: ControlPlaneFailed, text: [EventRateLimit, is registered]}
  fixed:
    vars: {kind: Configuration}
