name: placement
title: Every pod goes where the custom resource sends it
description: >-
  Where all nodes are tainted, one Job that ignores the resource's tolerations stays Pending. A
  toleration that is added on each pass restarts the pods without end.
bug:
  - https://github.com/scylladb/scylla-operator/issues/1490
  - https://github.com/mongodb/mongodb-kubernetes-operator/issues/1344
tags: [audit, behaviour, advisory]

trial: place
