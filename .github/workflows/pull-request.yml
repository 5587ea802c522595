# The scenarios on the embedded backend, for every pull request.
# To use it in your project, copy it with ci/nightly and change the install step.
name: Pull request

on: pull_request

permissions:
  contents: read

jobs:
  scenarios:
    runs-on: ubuntu-latest
    timeout-minutes: 20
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
          key: opregress-${{ runner.arch }}-1.34
      - run: ci/nightly
        env:
          VERSIONS: "1.34"
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: results
          path: results
