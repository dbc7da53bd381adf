PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: setup train test coverage format lint test-libraries

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

train: setup
	$(BIN)/flappy-gym train $(ARGS)

test: setup
	$(BIN)/pytest -n 2 --dist loadfile $(ARGS)

coverage: setup
	$(BIN)/pytest -n 2 --dist loadfile --cov $(ARGS)

format: setup
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Ray has no build for Python 3.15. RLlib pins gymnasium 1.2.2. So this also tests the oldest versions that we support.
.venv-libraries/installed: pyproject.toml
	python3.14 -m venv .venv-libraries
	.venv-libraries/bin/pip install -q gymnasium==1.2.2 -e '.[dev,libraries]'
	touch $@

test-libraries: .venv-libraries/installed
	.venv-libraries/bin/pytest tests/envs tests/test_examples.py --full-examples $(ARGS)
