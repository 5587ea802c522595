name: default-node-selector
title: Deployments run under a default node selector
description: >-
  OpenShift adds the cluster's default selector to each pod. One that asks for the masters then asks
  for two kinds of node at once, unless its namespace is exempt.
bug: https://github.com/openshift/cluster-dns-operator/pull/100
tags: [audit]
namespace: ${namespace}

vars:
  operator: path/to/your/operator # anything that `apply` takes, relative to this file
  namespace: operator
  values: "" # a Helm values file

cluster:
  profile: openshift
  defaultNodeSelector: node-role.kubernetes.io/worker=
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
      unservedAPIs: skip
  - expect: {pods: deployment/*, allowEmpty: true}
