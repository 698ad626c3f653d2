# Each target but gpu installs what it needs into .venv. It takes Python 3.11 or later, and make.
PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

# Two test processes, each with one BLAS thread, use two cores better than one with two.
PYTEST := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2
PATIENT := --nbval-kernel-startup-timeout 600
NBVAL := MINIGRAD_DEVICE=cpu $(PYTEST) --dist loadscope --nbval --nbval-current-env $(PATIENT)
CUPY_ON_CPU := PYTHONPATH="$(CURDIR)/tests/cuda"

.PHONY: lab demo test test-slow test-cuda gpu test-full test-oldest book test-book lint
.PRECIOUS: .venv/has-%

lab: .venv/has-course ## Open lesson 1 in JupyterLab, in a copy of the course that is yours to edit
	$(BIN)/minigrad lab

demo: .venv/has-course ## Print the three results, and draw the memory tape
	$(BIN)/minigrad demo

test: .venv/has-course .venv/has-test ## The tests, the doctests and lessons 1 to 9
	$(PYTEST) -m "not full and not slow"
	$(NBVAL) notebooks/0*.ipynb

test-slow: .venv/has-course .venv/has-test ## The longer tests, and lessons 10 to 16
	$(PYTEST) -m "slow and not full" --dist loadfile
	$(NBVAL) notebooks/1*.ipynb

test-cuda: .venv/has-course .venv/has-test .venv/has-cupy-on-cpu ## The cuda path, on CuPy with no GPU
	$(CUPY_ON_CPU) $(PYTEST) --device cuda
	$(CUPY_ON_CPU) MINIGRAD_DEVICE=cuda $(PYTEST) --dist loadscope --nbval-lax --nbval-current-env $(PATIENT) \
		notebooks/0[1-5]*.ipynb notebooks/solutions/17_project.ipynb
	$(CUPY_ON_CPU) $(BIN)/python benchmarks/gpu.py --small --no-limit
	$(CUPY_ON_CPU) $(BIN)/python benchmarks/gpu.py --small --profile GPT

gpu: ## Test and measure on a real GPU. It installs nothing: PYTHON needs NumPy, CuPy and pytest
	@$(PYTHON) benchmarks/gpu.py

test-full: test test-slow .venv/has-dev ## Also full-size planning, batch searches and class-size grading
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -m full
	$(BIN)/pytest -q -m full tests/site --site

test-oldest: ## The engine, with the oldest NumPy and matplotlib that pyproject.toml allows
	$(PYTHON) -m venv .venv/oldest
	.venv/oldest/bin/pip install --quiet --editable . numpy==2.0.0 matplotlib==3.9.0 hypothesis ml_dtypes pytest safetensors
	.venv/oldest/bin/python -m pytest -q tests/core tests/ops tests/nn tests/optim tests/promises

book: .venv/has-book ## Build the site into book/_build/html, with warnings as errors
	$(BIN)/jupyter-book build . --config book/_config.yml --toc book/_toc.yml --path-output book \
		--all -W --keep-going

test-book: book .venv/has-course .venv/has-test .venv/has-dev ## The site, in Chromium
	$(PYTEST) tests/site --site --dist loadfile

lint: .venv/has-dev ## ruff on all code, and mypy on the package
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("minigrad needs Python 3.11 or later. Name one, as in: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	@touch $@
