PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-slow test-gpu benchmark-gpu lint install

demo: $(VENV)/installed
	$(BIN)/cropsweep demo

# RUNNER wraps the tests, such as in a network namespace; ARGS go to pytest.
test: $(VENV)/installed
	$(RUNNER) $(BIN)/pytest $(ARGS)

# Every detector overfits a few real images: minutes each on a CPU.
test-slow: $(VENV)/installed
	$(RUNNER) $(BIN)/pytest -m slow $(ARGS)

# These two use the Python at hand, which needs neither Ray nor an installed cropsweep.
test-gpu benchmark-gpu: PYTHON = python3

test-gpu:
	PYTHONPATH=src $(PYTHON) -m pytest -m gpu tests/training tests/models/test_detectors.py tests/studies/test_cuda.py $(ARGS)

benchmark-gpu:
	PYTHONPATH=src $(PYTHON) benchmarks/gpu.py

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
