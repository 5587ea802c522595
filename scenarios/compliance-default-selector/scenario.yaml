title: Compliance Operator cannot run when the cluster has a default node selector
description: |
  Compliance Operator 0.1.29 asks for the masters. The cluster's default selector adds the workers,
  and no node is both. Moving the operator to a worker is not enough, because the masters' scan pods
  are caught in the same way. There is no code fix: the remedy is to exempt the namespace.

  The operator and its operands are simulated, written from the bug report. The admission plugin and
  the scheduler that cause the bug are real.
bug: https://github.com/ComplianceAsCode/compliance-operator
tags: [openshift, scheduling]
namespace: openshift-compliance

cluster:
  profile: openshift
  defaultNodeSelector: node-role.kubernetes.io/worker=
  nodes:
    - {name: master, role: control-plane}
    - {name: worker, count: 2}

images:
  stand-in.test/compliance-operator:
    standIn: not the real operator
    run: ["${python}", ../stand-in/asset_operator.py, "program"]
    build:
      context: ..
      dockerfile: ../stand-in/Dockerfile
      args: {BUILD: "compliance-default-selector/program"}
  stand-in.test/operand:
    build: ../stand-in/operand

vars:
  annotations: {}
  operator: operator/as-released.yaml
  operatorNodes: master

steps:
  - patch:
      object: namespace/openshift-compliance
      merge:
        metadata:
          annotations: ${annotations}
  - apply: manifests
  - apply: scan.yaml
  - apply: ${operator}
  - name: operator
    expect: {pods: deployment/compliance-operator, nodes: "${operatorNodes}"}
  - name: scans
    expect: {pods: workload=scanner, everyNode: [master, worker]}
  - name: result server
    expect: {pods: deployment/example-rs, nodes: worker}

variants:
  buggy:
    symptom:
      step: operator
      cause: Unschedulable
      text: [lacks label node-role.kubernetes.io/worker, added by defaultNodeSelector]
  scans-blocked:
    vars: {operator: operator/without-selector.yaml, operatorNodes: worker}
    symptom:
      step: scans
      cause: Unschedulable
      text: [lacks label node-role.kubernetes.io/worker, added by defaultNodeSelector]
  workaround:
    vars:
      annotations: {openshift.io/node-selector: ""}
