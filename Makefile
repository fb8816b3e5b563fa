# Each target sets up what it needs in .venv. PYTHON must be 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KERNEL_ENV ?= .venv-kernel
S3_ENV ?= .venv-s3

.PHONY: run serve test test-kernel test-long test-s3 test-slow lint
.PHONY: bench bench-analyses bench-dimensions bench-emcee bench-hierarchies bench-large bench-outside bench-service
.PHONY: bench-stan

run: $(VENV)/.base
	$(BIN)/tilewalk run examples/line/model.tw --data examples/line/data.json

serve: $(VENV)/.base
	$(BIN)/tilewalk serve

# The tests start many processes. Under PYTHONDONTWRITEBYTECODE each would compile the source again.
test test-slow: $(VENV)/.extra-test
	$(BIN)/python -m compileall -q api client engine ipu_kernels jobs worker
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(SELECTION)

test-slow: SELECTION = -m 'slow and not long'

# The walker program under the Python and torch that PopTorch needs. micromamba fetches them.
test-kernel: $(VENV)/.extra-test $(KERNEL_ENV)/bin/pytest
	PYTHONPATH=ipu_kernels $(KERNEL_ENV)/bin/pytest tests/ipu_kernels
	KERNEL_PYTHON=$(abspath $(KERNEL_ENV))/bin/python $(BIN)/pytest -m 'not long' \
		$(addprefix tests/accelerators/test_,steps.py runs.py gradients.py warm_up.py shards.py)

test-long: $(VENV)/.extra-test $(S3_ENV)/bin/weed
	PATH="$$PATH:$(abspath $(S3_ENV))/bin" $(BIN)/pytest -m long

test-s3: $(VENV)/.extra-test $(S3_ENV)/bin/weed
	PATH="$$PATH:$(abspath $(S3_ENV))/bin" $(BIN)/pytest -m long -k s3 tests/service tests/dashboard

# Where these two are set, they hold NumPy to an older kernel, which would be unfair to the peers.
BENCH := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m

# The newest JAX and nutpie need Python 3.12: `make bench PYTHON=python3.12 VENV=.venv-bench`.
bench: $(VENV)/.extra-bench bench-hierarchies bench-stan
	$(BENCH) benchmarks.throughput
	$(BENCH) benchmarks.posteriors $(if $(CASES),--cases $(CASES)) $(if $(CHART),--chart $(CHART))
	$(BENCH) benchmarks.gradients $(addprefix --cases ,$(CASES) $(HIERARCHIES))
	$(BENCH) benchmarks.scaling
	$(BENCH) benchmarks.peak

bench-hierarchies: $(VENV)/.extra-bench
	$(BENCH) benchmarks.hierarchies $(addprefix --cases ,$(HIERARCHIES))

bench-analyses: $(VENV)/.extra-bench
	$(BENCH) benchmarks.analyses

# PROGRAMS is a folder laid out as docs/stan.md says. Without it, regressions are simulated.
bench-stan: $(VENV)/.extra-bench
	$(BENCH) benchmarks.stan_densities $(addprefix --programs ,$(PROGRAMS))
	$(BENCH) benchmarks.stan_programs $(addprefix --programs ,$(PROGRAMS)) $(addprefix --chart ,$(RATIOS))

bench-large: $(VENV)/.extra-bench
	$(BENCH) benchmarks.crossed

bench-dimensions: $(VENV)/.extra-bench
	$(BENCH) benchmarks.dimensions

bench-outside: $(VENV)/.extra-bench-outside
	$(BENCH) benchmarks.outside
	$(BENCH) benchmarks.outside --timed

bench-emcee: $(VENV)/.extra-bench
	$(BENCH) benchmarks.emcee_script

# Needs redis-server and PostgreSQL.
bench-service: $(VENV)/.extra-test
	$(BIN)/python -m benchmarks.service
	$(BIN)/python -m benchmarks.service_heavy
	$(BIN)/python -m benchmarks.service_scale
	$(BIN)/python -m benchmarks.large_chain

lint: $(VENV)/.extra-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(KERNEL_ENV)/bin/pytest:
	micromamba create --yes --quiet --prefix $(abspath $(KERNEL_ENV)) --channel conda-forge \
		python=3.8 'pytorch=2.0.0=cpu*py38*' 'numpy<1.25' pytest

$(S3_ENV)/bin/weed:
	micromamba create --yes --quiet --prefix $(abspath $(S3_ENV)) --channel conda-forge seaweedfs

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.extra-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@ $(VENV)/.base
