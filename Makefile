PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs gpu

demo: .venv/.examples
	$(BIN)/python examples/particles.py $(ARGS)

test: .venv/.dev
	$(BIN)/pytest -n 2 $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/.dev
	$(BIN)/sphinx-build -W --keep-going -q docs docs/_build

# It uses the Python that it finds, as a GPU machine has its own build of PyTorch.
OUT ?= runs
gpu:
	PYTHONPATH=.:$$PYTHONPATH $(PYTHON) benchmarks/gpu.py --out $(OUT)/gpu.md $(ARGS)

# One stamp per extra, so that the demo does not wait for the development tools.
.venv/.%: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.16.0 --editable ".[$*]"
	touch $@
