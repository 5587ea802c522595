# The project's own tests that are too long for .ci/run. Unlike the other workflows, it is not one to copy.
name: Exhaustive tests

on:
  schedule:
    - cron: "47 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/setup-go@v6
        with:
          go-version-file: examples/go-operator/go.mod
          cache-dependency-path: examples/go-operator/go.sum
      - name: Allow the sandbox its user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test-exhaustive
        env:
          LAB: "no"
          REQUIRE_SANDBOX: "1"
