name: upgrade
title: The last release can be upgraded to this one
description: >-
  An upgrade fails where it changes what is immutable, such as a Deployment's selector.
bug: https://github.com/jetstack/version-checker/issues/140
tags: [audit]

cluster:
  nodes:
    - {name: control-plane, role: control-plane, count: 3}
    - {name: worker, count: 3}

judges: the release
then: upgrade

notInASuite: an upgrade

steps:
  - expect: {pods: all, state: [Running, Succeeded]}
