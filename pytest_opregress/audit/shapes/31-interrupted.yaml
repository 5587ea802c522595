name: interrupted
title: An operator that is killed between two writes finishes its work
description: >-
  An operator that takes its first write as a sign that the second was made never makes it, if it
  dies between them.
bug: https://github.com/rabbitmq/cluster-operator/issues/782
tags: [audit, behaviour, advisory]

trial: interrupt
isLong: true
