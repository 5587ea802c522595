name: operator-restart
title: A restart of the operator leaves its operands alone
description: >-
  An operator restarts on every upgrade and node drain. If it then writes its operands differently,
  their pods are replaced.
bug: https://github.com/kadalu/kadalu/issues/1023
tags: [audit, behaviour, advisory]

trial: restart
