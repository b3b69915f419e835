PYTHON ?= python3
VENV ?= .venv
MINUTES ?= 20
BIN = $(VENV)/bin

export ORT_DISABLE_TELEMETRY = 1

.PHONY: demo test lint bench fuzz

demo: $(VENV)/.base
	$(BIN)/dataflow demo

test: $(VENV)/.test
	$(BIN)/pytest -n auto --dist worksteal

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.bench
	$(BIN)/pytest bench --benchmark-json=.benchmarks.json --benchmark-columns=median,max,rounds
	$(BIN)/python -m bench.report .benchmarks.json
	$(BIN)/python -m bench.operators
	$(BIN)/python -m bench.programs

fuzz: $(VENV)/.test
	PYTHONMALLOC=debug $(BIN)/python -m tests.fuzz --minutes $(MINUTES)

$(VENV)/.base: setup.cfg
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

# The tests read one model file from silero-vad, and need none of its dependencies.
$(VENV)/.test: $(VENV)/.base
	$(BIN)/pip install --quiet --editable ".[test]"
	$(BIN)/pip install --quiet --no-deps silero-vad
	touch $@

$(VENV)/.lint $(VENV)/.bench: $(VENV)/.%: $(VENV)/.test
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
