PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
# The tests start hundreds of interpreters, which would each compile every import anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo check test test-oldest lint generate bench

install: .venv/installed

.venv/installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --editable '.[all]' --group dev
	touch $@

demo: install
	$(BIN)/a2a-grpc serve --demo

check: lint
	QUICK=1 $(BIN)/pytest -n 3 --dist loadfile -q -rfE -m "not slow" $(ARGS)

test: install
	$(BIN)/pytest -n 4 --dist loadfile $(ARGS)

test-oldest: install
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/oldest
	$(BIN)/uv pip compile --quiet --python .venv/oldest --extra all --resolution lowest-direct \
		--output-file .venv/oldest/pins.txt pyproject.toml
	$(BIN)/uv pip install --quiet --python .venv/oldest --requirements .venv/oldest/pins.txt --editable . --group test
	PATH="$(CURDIR)/.venv/oldest/bin:$$PATH" pytest -n 4 --dist loadfile $(ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/buf lint
	$(BIN)/buf format --diff --exit-code
	$(BIN)/buf breaking --against proto/released.binpb
	$(BIN)/python scripts/generate.py --check

generate: install
	$(BIN)/python scripts/generate.py

bench: install
	$(BIN)/python -m benchmarks $(ARGS)
