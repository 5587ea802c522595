name: mutating-policy
title: The operator accepts what a managed cluster adds to its objects
description: >-
  GKE Autopilot fills in containers' resources, and AKS adds to webhooks' selectors. An operator that
  takes that for drift fights it without end.
bug: https://github.com/open-telemetry/opentelemetry-operator/issues/655
tags: [audit, behaviour, advisory]

cluster:
  addons: [mutating-policy]

trial: settle
needsSamples: false
comparedWith: settles
remedy: compare with what the operator last asked for, or use server-side apply, so that others' additions stay
