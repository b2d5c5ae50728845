# `make demo` needs only Python 3.11 or 3.12. Name one with PYTHON=/path/to/python.
PYTHON ?= $(shell for name in python3 python3.12 python3.11; do \
	$$name -c '$(SUPPORTED)' 2>/dev/null && echo $$name && break; done)
SUPPORTED = import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)])
BIN = .venv/bin
VENV = "$(PYTHON)" -m venv
INSTALL = $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
PYTEST = $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: demo install wheel test test-all lint bench bench-quix chaos fuzz

demo: install
	@$(BIN)/boltzflow demo $(FLAGS)

install: .venv/installed

# With compiled kernels. They must not stay here, where they would replace this processor's own.
wheel: .venv/installed-dev
	trap 'find learners -name portable -prune -exec rm -r {} +' EXIT; trap exit INT TERM; \
		$(BIN)/python -m flows.precompile && $(BIN)/python -m build --wheel

test: .venv/installed-dev
	$(PYTEST) -m 'not slow' $(FLAGS)

# With the slow tests, and on the build that users run: `make test` checks every index.
test-all: .venv/installed-dev
	NUMBA_BOUNDSCHECK=0 $(PYTEST) $(FLAGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(FLAGS)

bench-quix: .venv/installed build/quix/installed
	$(BIN)/python -m benchmarks.quix --python build/quix/bin/python $(FLAGS)

chaos: .venv/installed-dev
	NUMBA_BOUNDSCHECK=0 $(BIN)/python -m tests.chaos $(FLAGS)

fuzz: .venv/installed-dev
	$(BIN)/python -m tests.fuzz $(FLAGS)

$(BIN)/pip:
	@"$(PYTHON)" -c '$(SUPPORTED)' 2>/dev/null || { \
		echo "boltzflow needs Python 3.11 or 3.12, as Bytewax has no build for others." \
		"Install one, then run: make $(MAKECMDGOALS) PYTHON=/path/to/python3.12" >&2; exit 1; }
	$(VENV) .venv

build/quix/installed: benchmarks/quix.txt | $(BIN)/pip
	$(BIN)/python -m venv build/quix
	build/quix/bin/pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable .
	@touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --no-compile --editable '.[$*]'
	@touch $@ .venv/installed
