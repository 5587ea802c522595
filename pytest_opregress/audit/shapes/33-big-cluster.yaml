name: big-cluster
title: The operator keeps within its memory limit on a big cluster
description: >-
  An operator that caches every Secret or ConfigMap grows with what others keep in the cluster, until it
  is killed for passing its memory limit.
bug: https://github.com/snapp-incubator/argocd-complementary-operator/pull/140
tags: [audit, behaviour, advisory]

trial: outgrow
needsSamples: false
comparedWith: plain-install
