name: priority-class-quota
title: Critical pods have the quota that GKE demands
description: >-
  GKE admits pods of the system-critical priority classes only in a namespace that has a quota for
  them, as its kube-system does.
bug: https://github.com/open-policy-agent/gatekeeper/issues/1120
tags: [audit]

cluster:
  nodes:
    - {name: control-plane, role: control-plane, count: 3}
    - {name: worker, count: 3}
  admission:
    ResourceQuota:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes: &critical
            - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}

before:
  - name: the cluster's quota
    apply:
      objects:
        - apiVersion: v1
          kind: ResourceQuota
          metadata: {name: critical-pods, namespace: kube-system}
          spec:
            hard: {pods: "1000"}
            scopeSelector: {matchExpressions: *critical}

steps:
  - expect: {pods: all, state: [Running, Succeeded]}
