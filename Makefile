PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The GPU targets install nothing: they use a Python that already has jhist's dependencies.
GPU_PYTHON ?= $(PYTHON)

.PHONY: demo test test-slow lint docs notebooks wheel bench groups corners host-share test-gpu bench-gpu

demo: $(VENV)/.notebooks
	$(BIN)/python notebooks/quickstart.py

test: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow and not gpu"

test-slow: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist loadfile -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyrefly check --python-interpreter-path $(BIN)/python

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

# `make notebooks SAVE=--inplace` also stores the new outputs.
notebooks: $(VENV)/.dev
	TQDM_DISABLE=1 $(BIN)/jupyter-execute --timeout=600 $(SAVE) notebooks/*.ipynb

wheel: $(VENV)/.dev
	PYTHON=$(abspath $(BIN))/python bash .ci/check-wheel

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/cpu.py $(ONLY)

groups: $(VENV)/.bench
	$(BIN)/python benchmarks/groups.py $(ONLY)

corners: $(VENV)/.bench
	$(BIN)/python benchmarks/corners.py $(ONLY)

host-share: $(VENV)/.bench
	$(BIN)/python benchmarks/host_share.py $(ONLY)

test-gpu:
	PYTHONPATH=. $(GPU_PYTHON) -m pytest -q -m gpu tests/device/test_devices.py

bench-gpu:
	PYTHONPATH=. $(GPU_PYTHON) benchmarks/gpu.py $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp file for each extra in pyproject.toml.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e ".[$*]"
	touch $@
