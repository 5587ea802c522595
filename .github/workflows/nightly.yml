# Every scenario on each Kubernetes version and backend, with the Allure results as one artifact.
# To use it in your project, copy it with ci/nightly and change the install step.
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
        version: ["1.32", "1.33", "1.34"]
        shard: [1, 2]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install
        run: pip install . pytest-xdist
      - uses: actions/cache@v4
        with:
          path: ~/.cache/pytest-opregress
          key: opregress-${{ runner.arch }}-${{ matrix.version }}-${{ matrix.backend }}
      - run: ci/nightly
        env:
          BACKEND: ${{ matrix.backend }}
          VERSIONS: ${{ matrix.version }}
          SHARD: ${{ matrix.shard }}/2
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: results-${{ matrix.backend }}-${{ matrix.version }}-${{ matrix.shard }}
          path: results

  results:
    needs: matrix
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/upload-artifact/merge@v4
        with:
          name: allure-results-and-reports
          pattern: results-*
          delete-merged: true
