PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
BUILD_INPUTS := pyproject.toml setup.py constraints.txt $(wildcard src/tablehaul/codecs/*.p[yx][xd])

SEEDS ?= 1
PYTEST := $(BIN)/pytest --quiet --numprocesses 3 --dist worksteal
QUICK := csv spellings pipelines parquet deletes mysql_types stored_state

.PHONY: docs demo test test-long test-quick torture mutations lint bench servers compiled

demo: .venv/installed
	$(BIN)/python examples/shop/make_shop.py
	$(BIN)/tablehaul run examples/shop/pipeline.yml
	@echo "The tables are in examples/shop/warehouse.duckdb. Try: $(BIN)/tablehaul --help"

test: compiled servers
	$(PYTEST) -m 'not long' $(ARGS)

test-long: compiled .venv/bigquery/installed .venv/airflow/installed servers
	$(PYTEST) -m long $(ARGS)

test-quick: compiled servers
	$(PYTEST) $(QUICK:%=tests/test_%.py) -m 'not long' $(ARGS)

torture: compiled .venv/bigquery/installed servers
	TABLEHAUL_TORTURE_SEEDS=$(SEEDS) $(PYTEST) tests/torture.py $(ARGS)

mutations: compiled servers
	$(BIN)/pytest --quiet tests/mutations.py $(ARGS)

# As pip does for what it installs. Python itself may have been told not to.
compiled: .venv/installed-dev
	@$(BIN)/python -m compileall -q src tests

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: compiled servers
	$(BIN)/python -m bench $(ARGS)

docs: .venv/installed-dev
	$(BIN)/python -m tablehaul.config.reference > docs/reference.md

servers:
	@scripts/install-servers

$(BIN)/pip:
	@scripts/make-environment $(PYTHON)

.venv/installed: $(BUILD_INPUTS) | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/installed-dev: $(BUILD_INPUTS) | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch .venv/installed $@

# The emulator needs an older DuckDB than tablehaul does.
.venv/bigquery/installed: tests/standins/bigquery-requirements.txt | $(BIN)/pip
	$(PYTHON) -m venv --clear .venv/bigquery
	.venv/bigquery/bin/pip install --quiet --no-deps --requirement $<
	@touch $@

# Airflow pins its own libraries. It sees tablehaul, and the libraries that it lacks, by a .pth file.
.venv/airflow/installed: tests/airflow-requirements.txt | $(BIN)/pip
	$(PYTHON) -m venv --clear .venv/airflow
	.venv/airflow/bin/pip install --quiet --no-deps --requirement $<
	$(BIN)/python -c 'import site; print(*site.getsitepackages(), "$(CURDIR)/src", sep="\n")' \
		> "$$(echo .venv/airflow/lib/python*/site-packages)/tablehaul.pth"
	@touch $@
