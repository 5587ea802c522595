name: reconfigure
title: A change to a live resource has the effect that it has on a new one
description: >-
  An operator that merges the spec into what is there can add a toleration or a selector, and never
  take it away.
bug: https://github.com/mongodb/mongodb-kubernetes-operator/issues/1251
tags: [audit, behaviour, advisory]

trial: reconfigure
isLong: true
