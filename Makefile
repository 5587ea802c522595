# Each target makes the environment that it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
ENVIRONMENT := .venv/installed
# In this order there is one cluster at a time, and the parity tests share theirs with a scenario.
KIND_TESTS := tests/kind tests/cluster/test_parity.py scenarios

.PHONY: demo test test-kind test-versions lint format bench bench-kind nightly schema

demo: $(ENVIRONMENT)
	$(BIN)/pytest --scenario compliance-default-selector

test: $(ENVIRONMENT)
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-kind: $(ENVIRONMENT)
	ci/with-kind $(BIN)/pytest $(KIND_TESTS)

test-versions: $(ENVIRONMENT)
	ALL_VERSIONS=1 $(BIN)/pytest tests/cluster/test_versions.py

lint: $(ENVIRONMENT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

format: $(ENVIRONMENT)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

bench: $(ENVIRONMENT)
	$(BIN)/pytest --cluster-fetch
	$(BIN)/python ci/bench/measure.py

bench-kind: $(ENVIRONMENT)
	ci/with-kind $(BIN)/python ci/bench/measure.py

nightly: $(ENVIRONMENT)
	PATH="$(CURDIR)/$(BIN):$$PATH" ci/nightly

schema: $(ENVIRONMENT)
	$(BIN)/python -m pytest_opregress.scenario.schema > docs/scenario.schema.json

$(ENVIRONMENT): pyproject.toml
	$(PYTHON) ci/make_environment.py .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
