name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: tests-${{ github.ref }}
  cancel-in-progress: true

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.13", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash # which expands notebooks/*.ipynb on Windows too
    env:
      MINIGRAD_DEVICE: cpu
      OPENBLAS_NUM_THREADS: "1"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
      - name: Install # On Windows this brings no MPI library, so the tests of two workers skip.
        run: python -m pip install -e ".[course,test,torch,pytorch,trainers,mpi,pretrained,dev]"
      - name: Install the grader's sandbox # Ubuntu restricts the user namespaces that it needs.
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update && sudo apt-get install -y bubblewrap
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run the commands
        run: minigrad doctor && minigrad demo
      - name: Test the package
        run: python -m pytest
      - name: Run the lessons
        run: python -m pytest --nbval notebooks/*.ipynb

  lint:
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: python -m pip install -e ".[course,dev]"
      - run: ruff check && ruff format --check && mypy
