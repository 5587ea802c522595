name: cluster-domain
title: The operator works under another DNS domain
description: >-
  A cluster's DNS domain need not be cluster.local. An address that ends in it then leads nowhere.
bug: https://github.com/zalando/postgres-operator/issues/521
tags: [audit, behaviour, advisory]

cluster:
  dnsDomain: corp.example.test

trial: name the domain
comparedWith: plain-install
