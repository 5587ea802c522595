# Each target makes the environment that it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
ENVIRONMENT := .venv/installed
# In this order there is one cluster at a time, and the parity tests share theirs with a scenario.
ON_PARITY_SHAPE := tests/kind/test_existing.py tests/kind/test_health.py tests/kind/test_volumes.py $(sort $(wildcard tests/kubelet/test_parity*.py))
ON_OWN_CLUSTERS := $(filter-out $(ON_PARITY_SHAPE),$(sort $(wildcard tests/kind/test_*.py)))
ALL_ON_KIND := $(ON_OWN_CLUSTERS) tests/go/test_example.py::test_pulled $(ON_PARITY_SHAPE) examples/go-operator scenarios
# What this leaves out runs on embedded for every change, or is marked exhaustive.
CORE_ON_KIND := $(ON_OWN_CLUSTERS) $(filter-out tests/kubelet/test_parity_%,$(ON_PARITY_SHAPE)) \
	scenarios/compliance-default-selector examples/go-operator/openshift.scenario.yaml
# The benchmark audits this install file if it is there.
export AUDITED ?= $(wildcard ../shared/corpus/cloudnative-pg-install/cnpg-*.yaml)
# Each inner run of pytest would compile the plugin anew.
unexport PYTHONDONTWRITEBYTECODE
GO_EXAMPLE := examples/go-operator
# The binaries are static because their image holds nothing else. Vet shares the build's cache if its flags are the same.
GO := CGO_ENABLED=0 go -C $(GO_EXAMPLE)

.PHONY: demo test test-slow test-unit test-go test-scc test-kind test-exhaustive test-versions go-example lint lint-go format bench bench-kind nightly schema

demo: $(ENVIRONMENT)
	$(BIN)/pytest -v --scenario compliance-default-selector

test: $(ENVIRONMENT)
	$(BIN)/pytest --numprocesses 4 --dist worksteal -m 'not slow'

test-slow: $(ENVIRONMENT)
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m 'slow and not exhaustive'

test-unit: $(ENVIRONMENT)
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m quick

test-go: lint-go $(ENVIRONMENT)
	$(BIN)/pytest $(GO_EXAMPLE) tests/go --numprocesses 2 --dist worksteal

test-scc: $(ENVIRONMENT)
	$(BIN)/pytest tests/oracle

test-kind: go-example $(ENVIRONMENT)
	ci/with-kind $(BIN)/pytest $(CORE_ON_KIND) -m 'not exhaustive'

test-exhaustive: go-example $(ENVIRONMENT)
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m exhaustive
	WHOLE_GUIDES=1 $(BIN)/pytest tests/go/test_reader.py
	ci/with-kind $(BIN)/pytest $(ALL_ON_KIND)

test-versions: $(ENVIRONMENT)
	ALL_VERSIONS=1 $(BIN)/pytest tests/backends/test_versions.py

go-example:
	$(GO) build -trimpath -ldflags=-s -tags buggy -o bin/buggy/manager ./cmd
	$(GO) build -trimpath -ldflags=-s -o bin/fixed/manager ./cmd

lint: $(ENVIRONMENT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

lint-go: go-example
	difference=$$(gofmt -d $(GO_EXAMPLE)) && test -z "$$difference" || { printf '%s\n' "$$difference"; exit 1; }
	$(GO) vet -trimpath -tags buggy ./...
	$(GO) vet -trimpath ./...

format: $(ENVIRONMENT)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

bench: go-example $(ENVIRONMENT)
	$(BIN)/pytest --cluster-fetch
	$(BIN)/python ci/bench/measure.py

bench-kind: go-example $(ENVIRONMENT)
	$(BIN)/pytest --cluster-fetch
	ci/with-kind $(BIN)/python ci/bench/measure.py

nightly: $(ENVIRONMENT)
	PATH="$(CURDIR)/$(BIN):$$PATH" ci/nightly

schema: $(ENVIRONMENT)
	$(BIN)/python -m pytest_opregress.scenario.schema > docs/scenario.schema.json

$(ENVIRONMENT): pyproject.toml
	$(PYTHON) ci/make_environment.py .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@
