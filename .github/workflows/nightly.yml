# Every scenario on each Kubernetes version and backend, with the Allure results as one artifact.
# To use it in your project, copy it with ci/nightly and ci/merge-environments, and change the install step.
name: Nightly

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  matrix:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        backend: [embedded, kind]
        version: ["1.34", "1.35", "1.36", "1.37"]
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Allow the sandbox its user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install
        run: pip install . pytest-xdist
      - uses: actions/cache@v5
        with:
          path: ~/.cache/pytest-opregress
          key: opregress-${{ runner.arch }}-${{ matrix.version }}-${{ matrix.backend }}
      - run: ci/nightly
        env:
          BACKEND: ${{ matrix.backend }}
          VERSIONS: ${{ matrix.version }}
          SHARD: ${{ matrix.shard }}/2
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: results-${{ matrix.backend }}-${{ matrix.version }}-${{ matrix.shard }}
          path: results
          retention-days: 1

  results:
    needs: matrix
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: actions/download-artifact@v8
        with:
          pattern: results-*
          path: results
          merge-multiple: true
      - run: ci/merge-environments results
      - uses: actions/upload-artifact@v7
        with:
          name: allure-results-and-reports
          path: results
