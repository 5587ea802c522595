name: removed-api
title: The manifests use only APIs that this version serves
description: >-
  An object in an API version that Kubernetes has removed cannot be installed.
bug: https://github.com/kubernetes-sigs/metrics-server/issues/1104
tags: [audit]

cluster:
  nodes:
    - {name: control-plane, role: control-plane, count: 3}
    - {name: worker, count: 3}

judges: APIs
