name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.14"]
    runs-on: ubuntu-latest
    timeout-minutes: 30
    # .ci/run installs Debian's Chromium, which on Ubuntu is a snap.
    container:
      image: python:${{ matrix.python }}-bookworm
      # Some tests kill processes, whose orphans something must reap.
      options: --init
    steps:
      - uses: actions/checkout@v5
      - run: .ci/run

  install:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - run: python .ci/check_install.py .
