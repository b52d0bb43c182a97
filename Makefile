# Each target installs its dependencies into .venv, and requires only Python 3.14 or later.
# The version in .python-version is preferred, because two export oracles need it. The fallback runs outside the
# project, where pyenv does not reject python3 for lack of that version.
PRINT_EXECUTABLE := -c 'import sys; print(sys.executable)'
PYTHON ?= $(shell python$$(cat .python-version) $(PRINT_EXECUTABLE) 2> /dev/null || (cd / && python3 $(PRINT_EXECUTABLE)))
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test check docs

demo: $(VENV)/.product
	$(BIN)/dgbt demo

# The small demo compiles the common kernels once, which each test process would otherwise do for itself.
test: $(VENV)/.dev
	$(BIN)/dgbt demo $(VENV)/demo --rows 2000 > /dev/null
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal

check: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# This also regenerates the tables in docs/reference/options.md.
docs: $(VENV)/.docs
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs
	@echo "Open build/docs/index.html in a browser."

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14) and "dgbt needs Python 3.14 or later: make PYTHON=python3.14 ...")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.product

$(VENV)/.docs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[docs]'
	touch $@ $(VENV)/.product
