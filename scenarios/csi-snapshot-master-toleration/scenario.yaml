title: Snapshot operator cannot run when every worker is tainted
description: |
  In OpenShift 4.5, neither the CSI snapshot operator nor its controller tolerated the master taint,
  so with every worker tainted they had nowhere to run. The fix pins both to the masters. Its first
  commit mended only the operator, which is the partial-fix variant.

  The operator and its operand are simulated, written from the bug report.
bug: https://bugzilla.redhat.com/show_bug.cgi?id=1881359
tags: [openshift, scheduling, taints]
namespace: openshift-cluster-storage-operator

cluster:
  profile: openshift
  nodes:
    - {name: master, role: control-plane}
    - {name: worker, count: 2, taints: ["dedicated=app:NoSchedule"]}

images:
  stand-in.test/csi-snapshot-controller-operator:
    standIn: not the real operator
    run: ["${python}", ../stand-in/asset_operator.py, "builds/${build}"]
    build:
      context: ..
      dockerfile: ../stand-in/Dockerfile
      args: {BUILD: "csi-snapshot-master-toleration/builds/${build}"}
  stand-in.test/operand:
    build: ../stand-in/operand

steps:
  - apply: manifests
  - apply: ${operator}
  - name: operator
    expect: {pods: deployment/csi-snapshot-controller-operator, nodes: master}
  - name: operand
    expect: {pods: deployment/csi-snapshot-controller, nodes: master}

variants:
  buggy:
    vars: {operator: operator/buggy.yaml, build: buggy}
    symptom:
      step: operator
      cause: Unschedulable
      text: &taints
        - untolerated taint node-role.kubernetes.io/master:NoSchedule
        - untolerated taint dedicated=app:NoSchedule
  partial-fix:
    vars: {operator: operator/fixed.yaml, build: buggy}
    symptom: {step: operand, cause: Unschedulable, text: *taints}
  fixed:
    vars: {operator: operator/fixed.yaml, build: fixed}
