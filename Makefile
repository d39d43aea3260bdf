PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --disable-pip-version-check --constraint constraints.txt
NATIVE := setup.py $(wildcard instrumentation/npast/native/*.[ch])
TOOLS := $(or $(NPAST_TEST_TOOLS),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/npast-dev)
CONDA := $(firstword $(shell for name in micromamba mamba conda; do command -v $$name; done; true))

.PHONY: demo setup test quick lint bench dashboards pin

# The engine is the first of: one that is here already, conda-forge's build, and a compile.
demo: export PATH := $(PATH):$(CURDIR)/$(BIN)
demo: .venv/.demo
	@command -v llama-server >/dev/null || $(BIN)/pip show --quiet llama-cpp-python 2>/dev/null \
		|| $(if $(CONDA),$(MAKE) -s $(BIN)/llama-server ||) $(MAKE) -s .venv/.llama
	$(BIN)/npast demo $(ARGS)

setup: .venv/.dev
	$(BIN)/python -m tests.support.programs $(PROGRAMS)

# The tests of one file share their servers, so they stay on one worker.
test: setup
	$(BIN)/pytest -n logical --maxprocesses 8 --dist loadfile $(ARGS)

quick: .venv/.quick
	$(BIN)/python -m pytest -q -p tests.support.quick -n logical --maxprocesses 4 $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

dashboards: .venv/.quick
	$(BIN)/python -m dashboards

# Record the versions in .venv as the ones that every set-up gets.
pin: .venv/.dev
	$(BIN)/pip list --format=freeze --exclude-editable --exclude pip --exclude setuptools > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("npast needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml constraints.txt $(NATIVE) | $(BIN)/pip
	$(INSTALL) --editable '.[demo]'
	@touch $@

$(BIN)/llama-server:
	@echo "There is no llama-server on the PATH, so this gets conda-forge's."
	$(CONDA) create --yes --prefix $(CURDIR)/.venv/engine --override-channels -c conda-forge 'llama.cpp=*=cpu*'
	ln -sf ../engine/bin/llama-server $@

# With a cache of its own, so that no other project gets this trimmed build from pip's.
.venv/.llama: .venv/.demo
	@echo "Installing llama-cpp-python. The first time, it compiles for a few minutes."
	CMAKE_ARGS="-DCMAKE_PROJECT_INCLUDE='$(CURDIR)/docker/engine.cmake' $(CMAKE_ARGS)" \
		$(INSTALL) --cache-dir '$(TOOLS)/pip' --editable '.[llama]'
	@touch $@

.venv/.quick: .venv/.demo
	$(INSTALL) --quiet --editable '.[demo,dev]'
	@touch $@

.venv/.dev: .venv/.llama .venv/.quick
	@touch $@
