name: recovery
title: Pods recover once a wrong placement is put right
description: >-
  A StatefulSet does not replace a pod that is Pending, and an operator that waits for Ready pods
  never applies the correction.
bug: https://github.com/pravega/zookeeper-operator/issues/547
tags: [audit, behaviour, advisory]

trial: recover
isLong: true
