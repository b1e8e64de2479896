PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
READY := .venv/.ready

.PHONY: demo test lint bench chaos

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q src
	touch $@

# Exit code 3 is "completed, with failures", which the demo's bad rows are there to show.
demo: $(READY)
	mkdir -p build/demo
	cd build/demo && $(BIN)/python ../../examples/nightly/prepare.py
	cd build/demo && { $(BIN)/hinny run ../../examples/nightly/job.py --fresh || test $$? = 3; }
	$(BIN)/hinny show last --record 347
	@echo "To look further: . .venv/bin/activate, then hinny failures last, or hinny console."

test: $(READY)
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# make bench ARGS="nightly postgres" runs only those.
bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

chaos: $(READY)
	$(BIN)/python -m tests.chaos $(ARGS)
