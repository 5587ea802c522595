name: wiring
title: The objects refer to each other
description: >-
  The API server takes a binding that grants nothing, a Service that selects nothing, and a webhook that
  would refuse its own pod.
bug: https://github.com/instana/instana-agent-operator/issues/55
tags: [audit, advisory]

cluster:
  nodes:
    - {name: control-plane, role: control-plane, count: 3}
    - {name: worker, count: 3}

judges: the release

notInASuite: the wiring

steps:
  - expect: {wiring: all}
