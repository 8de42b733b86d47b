# Python 3.12 and later get a newer, faster JAX, so they are preferred.
CANDIDATES := python3.12 python3.13 \
  $(wildcard $(shell pyenv root 2>/dev/null)/versions/3.1[23].*/bin/python) python3.11 python3
PYTHON ?= $(shell for python in $(CANDIDATES); do \
  $$python -c 'import sys; assert sys.version_info >= (3, 11)' 2>/dev/null && echo $$python && break; done)
PEER_PYTHON ?= python3
BIN := .venv/bin

.PHONY: env quickstart test test-slow lint lock peers beam bench

env: .venv/ready

.venv/ready: pyproject.toml requirements.txt
	@test -n "$(PYTHON)" || { echo "tlx needs Python 3.11 or later. Set PYTHON."; exit 2; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet 'uv>=0.9'
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv -r requirements.txt --editable .
	touch $@

quickstart: env
	$(BIN)/python examples/quickstart.py out/quickstart

test: env
	$(BIN)/pytest -n 2 --dist loadfile -m 'not slow'

test-slow: env
	$(BIN)/pytest -n 2 --dist worksteal -m slow

lint: env
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header \
	  --no-annotate pyproject.toml -o requirements.txt

peers: .venv-peers/ready

.venv-peers/ready: benchmarks/requirements.txt
	$(PEER_PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet -r $<
	touch $@

# Beam needs older versions of two locked packages, so it has a folder of its own, which its test
# puts first on the path.
beam: .venv-beam/ready

.venv-beam/ready: .venv/ready
	grep -vE '^(pyarrow|python-dateutil)==' requirements.txt | $(BIN)/uv pip install --quiet \
	  --python .venv --target .venv-beam --constraint - apache-beam==2.79.0
	PYTHONPATH=.venv-beam $(BIN)/python -c 'import apache_beam'
	touch $@

bench: env peers
	$(BIN)/python benchmarks/compare.py
	$(BIN)/python benchmarks/compare_lora.py
	$(BIN)/python benchmarks/compare_families.py
	$(BIN)/python benchmarks/compare_meta.py speed
	$(BIN)/python benchmarks/compare_meta.py memory
	for part in fill stored resuming memory saving; do $(BIN)/python benchmarks/pipeline.py $$part; done
	$(BIN)/python benchmarks/planned_memory.py
	$(BIN)/python benchmarks/compare_clean.py
