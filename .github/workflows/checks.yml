# What a hosted runner can check. `.ci/run` also has vLLM and the recorded verdicts.
name: checks
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read
jobs:
  checks:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # tests/released runs the release from the history
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - name: Allow the sandbox its namespaces
        run: |
          sudo apt-get update
          sudo apt-get install --yes bubblewrap
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install
        run: |
          pip install --constraint requirements.lock --index-url https://download.pytorch.org/whl/cpu --no-deps torch
          pip install --constraint requirements.lock --editable '.[train,dev]'
          murphy env build bigcodebench
      - run: ruff check . && ruff format --check .
      - run: pyright
      - name: Test, and skip by name what needs a missing part
        run: env --unset CI pytest
