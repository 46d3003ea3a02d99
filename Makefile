PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: run test test-fast rehearse lint install reference

run: $(INSTALLED)
	$(BIN)/cltheory run examples/quickstart.yaml

test: test-fast
	$(BIN)/pytest -m stack

test-fast: $(INSTALLED)
	$(BIN)/pytest -m "not stack" --numprocesses auto --maxprocesses 4

# As root. The namespaces give it no way out, and end with it all that it started.
rehearse: $(INSTALLED)
	rm -rf dist
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .
	unshare --net --pid --fork --kill-child --mount-proc $(BIN)/pytest deploy/rehearsal

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: $(INSTALLED)
	$(BIN)/python -m cltheory_api.documents docs

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("cltheory needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
