name: default-node-selector
title: Deployments and StatefulSets run under a default node selector
description: >-
  OpenShift adds the cluster's default selector to each pod. One that asks for the masters then asks
  for two kinds of node at once, unless its namespace is exempt.
bug: https://github.com/openshift/cluster-dns-operator/pull/100
tags: [audit]

cluster:
  profile: openshift
  defaultNodeSelector: node-role.kubernetes.io/worker=
  nodes:
    - {name: control-plane, role: control-plane, count: 3}
    - {name: worker, count: 3}

before:
  - name: OpenShift exempts no namespace by itself
    patch:
      object: namespace/kube-system
      merge: {metadata: {annotations: {openshift.io/node-selector: null}}}

steps:
  - expect: {pods: deployment/*, allowEmpty: true}
  - expect: {pods: statefulset/*, allowEmpty: true}
