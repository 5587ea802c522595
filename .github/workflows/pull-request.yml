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
          key: opregress-${{ runner.arch }}-1.34
      - run: ci/nightly
        env:
          VERSIONS: "1.34"
      - uses: actions/upload-artifact@v7
        if: failure()
        with:
          name: results
          path: results
