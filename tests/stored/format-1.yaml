# Every key of scenario format 1. Users have files like this one: never edit it to make a test pass.
version: 1
name: every-key
title: Every key
description: It is only loaded, never run.
bug: [https://example.test/1]
tags: [a]
namespace: ns
timeout: 1m
vars: {chart: ../fixtures/chart}
cluster:
  profile: openshift
  kubernetes: ">=1.25,<1.33"
  defaultNodeSelector: a=b
  podSecurity: baseline
  admission: {AlwaysPullImages: null}
  nodes:
    - {name: master, role: control-plane}
    - {name: w, count: 2, os: windows, arch: arm64, labels: {a: b, c: null}, taints: [], capacity: {cpu: 2}}
images:
  a: {use: "b:1", platforms: [linux/amd64], run: ["${python}", "${KUBECONFIG}"], build: ., standIn: a fake}
  c: {build: {context: ., dockerfile: Dockerfile, args: {A: b}}}
steps:
  - apply:
      path: ${chart}
      namespace: ns
      values: {a: 1}
      release: r
      skip: [Pod, Service/a]
      missingCRDs: stub
      missingSecrets: stub
      missingNamespaces: stub
      missingVolumes: stub
      unservedAPIs: skip
  - apply: {objects: [{apiVersion: v1, kind: Event, metadata: {generateName: a-}}], repeat: 2, refused: limit}
  - {name: first, timeout: 5, only: [a], patch: {object: cm/a, merge: {data: null}, namespace: ns}}
  - delete: cm/a
  - delete: {object: cm/a, namespace: ns}
  - nodes: {select: [master, w], labels: {a: b}, taints: ["a:NoExecute"], cordon: true}
  - restart: deploy/a
  - restart: {object: deploy/*, namespace: ns, allowEmpty: true}
  - drain: w
  - run: [kubectl, version]
  - expect:
      pods: all
      state: [Running, Succeeded]
      count: ">=1"
      nodes: w
      pinned: false
      everyNode: a=b
      onlyIfOn: w
      allowEmpty: true
      namespace: ns
      holds: 1s
  - expect: {object: cm/a, matches: {data: {a: b}}}
  - expect: {event: a, absent: true}
  - expect: {log: a, of: deploy/a}
variants:
  a: {symptom: {cause: Missing, step: first, text: {anyOf: [a]}, log: a, event: a}, standIn: an analogue}
  b: {knownIssue: "https://example.test/2", vars: {x: y}}
  c: {}
