# Every key of the first format of the audit's baseline.
version: 1
accepted:
  - shape: windows-node
    namespace: operator
    workload: deployment/manager
    cause: WrongNode
    faults:
      - not confined to kubernetes.io/os=linux
    reason: Windows nodes are not supported.
  - {shape: wiring, workload: clusterrolebinding/manager, cause: Mismatch, reason: ""}
