name: chart-placement
title: Every pod of the chart goes where its values send it
description: >-
  Where all nodes are tainted, one hook that ignores the chart's tolerations hangs the install or the
  uninstall.
bug: https://github.com/kyverno/kyverno/issues/7843
tags: [audit, behaviour, advisory]

judges: the chart
