name: repair
title: An operand that is deleted comes back
description: >-
  An operator that does not watch what it makes leaves its pods waiting for a ConfigMap that is gone.
bug: https://github.com/datastax/kaap/issues/125
tags: [audit, behaviour, advisory]

trial: repair
