name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 4 * * 1"

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints.txt
      - run: bash .ci/run

  test-all:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 180
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Install llama.cpp. The runner has Chromium and a C++ compiler.
        run: |
          "$CONDA/bin/conda" create --yes --prefix "$RUNNER_TEMP/llama" --override-channels --channel conda-forge "llama.cpp=*=cpu*"
          sudo ln -s "$RUNNER_TEMP/llama/bin/llama-server" /usr/local/bin/llama-server
      - run: make test-all
