name: two-samples
title: Two resources of one kind live side by side
description: >-
  An operand whose name lacks its resource's name or namespace is shared by two of them, and the last
  to write it wins.
bug: https://github.com/Kuadrant/authorino-operator/issues/348
tags: [audit, behaviour, advisory]

trial: add copies
