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
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    # Debian, because .ci/run installs what the tests need with apt.
    container:
      image: python:${{ matrix.python }}-bookworm
      options: --init
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # The upgrade test installs earlier releases from history.
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory '*'
      - run: .ci/run

  # On the runner itself, because a container that testcontainers starts mounts the host's folders.
  docker:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v2
      # With no engine, the tests would pass on a local nats-server, and the Compose stack's would skip.
      - run: docker info
      - name: Test with NATS in a container
        run: make test test-extras
      - name: Build the image, and run the Compose stack
        run: make test-deploy ARGS="-k real_stack"
