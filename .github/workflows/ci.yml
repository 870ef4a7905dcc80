name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      # The real data and fixtures in ../shared are not public. With CI unset, the tests that read
      # them skip instead of failing.
      - run: env -u CI .ci/run
