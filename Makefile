PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: setup train onnx docs test coverage format lint test-libraries

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/installed-train

.venv/installed-train: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e '.[train]'
	touch $@

train: .venv/installed-train
	$(BIN)/flappy-gym train $(ARGS)

# Run this after replacing a bundled PPO checkpoint. Without torch, these exports play in its place.
PRETRAINED := agents/flappy_agents/inference/pretrained
onnx: setup
	rm -f $(PRETRAINED)/*.onnx
	for name in flappy-ppo pixelcopter-ppo; do $(BIN)/flappy-gym export $$name $(PRETRAINED)/$$name.onnx || exit; done

docs: setup
	$(BIN)/python docs/build.py $(ARGS)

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
