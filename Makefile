# Each target sets up what it needs in .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run serve test test-long bench lint

run: $(VENV)/.base
	$(BIN)/tilewalk run examples/line/model.tw --data examples/line/data.json

serve: $(VENV)/.base
	$(BIN)/tilewalk serve

test: $(VENV)/.extra-test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

test-long: $(VENV)/.extra-test
	$(BIN)/pytest -m long

# Where these two are set, they hold NumPy to an older kernel, which would be unfair to the peers.
bench: $(VENV)/.extra-bench
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks.throughput

lint: $(VENV)/.extra-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.extra-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@ $(VENV)/.base
