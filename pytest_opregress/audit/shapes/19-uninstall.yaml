name: uninstall
title: The operator can be removed
description: >-
  An uninstall must end, and leave no webhook that refuses requests for want of its pods.
bug: https://github.com/DataDog/helm-charts/issues/1452
tags: [audit, advisory]

cluster:
  nodes:
    - {name: control-plane, role: control-plane, count: 3}
    - {name: worker, count: 3}

judges: the release
then: uninstall

notInASuite: the removal

steps:
  - expect: {wiring: webhooks}
