title: Catalog pods land on Windows nodes, where their images cannot run
description: |
  In OpenShift 4.2, OLM made a pod for each catalog that named no OS and tolerated every taint, and
  the marketplace operator made a Deployment that named no OS either. Whether one lands on Windows is
  luck, so this checks which nodes would take them. Both fixes add the selector
  beta.kubernetes.io/os: linux.

  Both operators and their operands are simulated, and so are the Windows nodes on every backend.
bug: https://bugzilla.redhat.com/show_bug.cgi?id=1773661
tags: [openshift, scheduling, windows]
namespace: openshift-marketplace

cluster:
  profile: openshift
  nodes:
    - {name: master, role: control-plane}
    - {name: worker, count: 2}
    - {name: windows-tainted, os: windows}
    - {name: windows-untainted, os: windows, taints: []}

images:
  stand-in.test/catalog-operator:
    standIn: not the real operator
    run: ["${python}", ../stand-in/asset_operator.py, "builds/${olm}/olm"]
    build:
      context: ..
      dockerfile: ../stand-in/Dockerfile
      args: {BUILD: "catalog-source-windows/builds/${olm}/olm"}
  stand-in.test/marketplace-operator:
    standIn: not the real operator
    run: ["${python}", ../stand-in/asset_operator.py, "builds/${marketplace}/marketplace"]
    build:
      context: ..
      dockerfile: ../stand-in/Dockerfile
      args: {BUILD: "catalog-source-windows/builds/${marketplace}/marketplace"}
  stand-in.test/operand:
    build: ../stand-in/operand

steps:
  - apply: manifests
  - expect: {pods: deployment/catalog-operator, nodes: master}
  - expect: {pods: deployment/marketplace-operator, nodes: master}
  - expect: {pods: olm.catalogSource, count: 3, state: Scheduled}
  - expect: {pods: marketplace.catalog, count: 3, state: Scheduled}
  - name: catalogs
    expect: {pods: all, nodes: kubernetes.io/os=linux}

variants:
  buggy:
    vars: {olm: buggy, marketplace: buggy}
    symptom:
      step: catalogs
      cause: WrongNode
      text:
        - "WrongNode: pod certified-operators-registry"
        - (deployment/certified-operators)
        - windows-tainted-0
        - windows-untainted-0
  fixed:
    vars: {olm: fixed, marketplace: fixed}
