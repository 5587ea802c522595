name: removal
title: A deleted resource goes, and takes its operands with it
description: >-
  A namespaced resource cannot own a cluster-scoped object, so that stays unless a finalizer deletes
  it. A finalizer that cannot finish holds the resource and its namespace.
bug: https://github.com/argoproj-labs/argo-rollouts-manager/issues/68
tags: [audit, behaviour, advisory]

trial: remove
