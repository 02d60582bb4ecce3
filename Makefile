PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: run test lint

run: .venv/has-gateway
	@exec $(BIN)/hermes gateway run

test: .venv/has-dev
	$(BIN)/pytest -q -n 4 --dist worksteal

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Debian's Python has no ensurepip unless python3-venv is installed; a system pip can stand in for it.
$(BIN)/pip:
	$(PYTHON) -m venv .venv || { $(PYTHON) -m venv --without-pip .venv && $(PYTHON) -m pip --python $(BIN)/python install pip; }

.venv/has-gateway: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e .
	$(BIN)/python -m compileall -q hermes_gateway
	@touch $@

.venv/has-%: .venv/has-gateway
	$(INSTALL) -e '.[$*]'
	@touch $@
