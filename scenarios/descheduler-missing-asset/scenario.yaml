title: Descheduler operator panics on a missing asset and never makes its operand
description: |
  Kube Descheduler Operator 4.11 was built without one of its asset files. Each sync panics, the
  panic is swallowed, and the operator stays Running while the descheduler never appears. The install
  manifests are the same before and after the fix; only the image differs.

  The operator and its operand are simulated. The buggy build really lacks the file.
bug: https://github.com/openshift/cluster-kube-descheduler-operator/pull/254
tags: [openshift, packaging]
namespace: openshift-kube-descheduler-operator

cluster:
  profile: openshift
  nodes:
    - {name: master, role: control-plane}
    - {name: worker, count: 2}

images:
  stand-in.test/descheduler-operator:
    standIn: not the real operator
    run: ["${python}", ../stand-in/asset_operator.py, "builds/${build}"]
    build:
      context: ..
      dockerfile: ../stand-in/Dockerfile
      args: {BUILD: "descheduler-missing-asset/builds/${build}"}
  stand-in.test/operand:
    build: ../stand-in/operand

steps:
  - apply: manifests
  - name: operator
    expect: {pods: deployment/descheduler-operator, nodes: worker}
  - name: operand
    expect: {pods: deployment/descheduler, nodes: worker}
  - name: no panic
    expect: {log: Observed a panic, of: deployment/descheduler-operator, absent: true}

variants:
  buggy:
    vars: {build: buggy}
    symptom:
      step: operand
      cause: Missing
      log: assets/kube-descheduler/operandserviceaccount.yaml
      event: Openshift-Cluster-Kube-Descheduler-OperatorPanic
  fixed:
    vars: {build: fixed}
