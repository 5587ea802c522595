name: windows-node
title: Linux pods keep off an untainted Windows node
description: >-
  A Linux image cannot start on Windows, and only a node selector keeps it away.
bug: https://github.com/kubernetes-sigs/security-profiles-operator/pull/96
tags: [audit, advisory]

cluster:
  nodes:
    - {name: control-plane, role: control-plane, count: 3}
    - {name: worker, count: 3}

imageNeeds: windows/amd64

steps:
  # It joins late, or an operator that happened to land there would make no operand.
  - expect: {pods: all, state: [Running, Succeeded]}
  - nodes: {add: {name: windows, os: windows}}
  - expect:
      pods: all
      state: Scheduled
      onlyIfOn: [control-plane, worker] # leaves out workloads that are meant for Windows alone
      nodes: kubernetes.io/os=linux
      allowEmpty: true
