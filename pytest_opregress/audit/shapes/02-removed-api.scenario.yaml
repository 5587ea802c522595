name: removed-api
title: The manifests use only APIs that this version serves
description: >-
  An object in an API version that Kubernetes has removed cannot be installed.
bug: https://github.com/kubernetes-sigs/metrics-server/issues/1104
tags: [audit]
namespace: ${namespace}

vars:
  operator: path/to/your/operator # anything that `apply` takes, relative to this file
  namespace: operator
  values: "" # a Helm values file

cluster:
  nodes:
    - {name: control-plane, role: control-plane, count: 3}
    - {name: worker, count: 3}

steps:
  - apply:
      path: ${operator}
      namespace: ${namespace}
      values: ${values}
      missingCRDs: stub
      missingSecrets: stub
      missingNamespaces: stub
      missingVolumes: stub
  - expect: {pods: all, state: [Running, Succeeded]}
