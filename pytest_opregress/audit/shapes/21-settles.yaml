name: settles
title: The operator comes to rest
description: >-
  An operator that writes on every pass triggers its own next pass, which loads the API server
  without end. One that keeps changing a pod template keeps replacing its pods.
bug: https://github.com/strimzi/strimzi-kafka-operator/issues/13079
tags: [audit, behaviour]

trial: settle
needsSamples: false
isLong: true
