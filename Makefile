PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
# An end-to-end worker waits about half of the time, so three keep two cores busy with some to spare.
WORKERS ?= $(if $(E2E_KUBECONFIG),0,3)
BY_FILE := --dist=loadfile --no-loadscope-reorder

.PHONY: demo test lint unit floors e2e e2e-slow e2e-policy e2e-kind soak fuzz bench manifests reference constraints

demo: $(READY)
	$(BIN)/gatekeeper demo $(ARGS)

test: $(READY)
	$(MAKE) --jobs=2 --output-sync lint unit floors
	$(MAKE) e2e

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

unit: $(READY)
	$(BIN)/pytest tests -n 2 $(BY_FILE)

floors: $(READY)
	$(BIN)/python -m tests.floors

e2e: $(READY)
	$(BIN)/pytest e2e -m 'not slow' -n $(WORKERS) $(BY_FILE)

e2e-slow: $(READY)
	$(BIN)/pytest e2e -m slow -n $(WORKERS) $(BY_FILE)

# So few tests do not pay for a third control plane.
e2e-policy: $(READY)
	E2E_GATING=Policy $(BIN)/pytest e2e -m main -n $(if $(filter 0 1,$(WORKERS)),0,2) $(BY_FILE)

e2e-kind: $(READY)
	e2e/kind.sh

soak: $(READY)
	$(BIN)/python -m e2e.faults.soak $(ARGS)

fuzz: $(READY)
	$(BIN)/python -m tests.fuzz $(ARGS)

bench: $(READY)
	$(BIN)/python -m e2e.bench $(ARGS)

# With the pinned Helm, since other versions space their output differently.
manifests: $(READY)
	$(BIN)/python -m tests.manifests.kinds > manifests/chart/kinds.yaml
	"$$($(BIN)/python -m gatekeeper.sandbox.programs helm)" template quota-gatekeeper manifests/chart \
		--namespace quota-gatekeeper --set createNamespace=true > manifests/install.yaml
	"$$($(BIN)/python -m gatekeeper.sandbox.programs helm)" template quota-gatekeeper manifests/chart \
		--namespace quota-gatekeeper --set eviction.enabled=true -s templates/eviction.yaml > manifests/eviction.yaml
	"$$($(BIN)/python -m gatekeeper.sandbox.programs helm)" template quota-gatekeeper manifests/chart \
		--namespace quota-gatekeeper --set provisioning.enabled=true -s templates/provisioning.yaml > manifests/provisioning.yaml

reference: manifests
	$(BIN)/python -m tests.reference

constraints:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --editable '.[sandbox,dev]'
	{ head -n 1 constraints.txt; $(BIN)/pip freeze --exclude-editable; } > constraints.new
	mv constraints.new constraints.txt

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[sandbox,dev]'
	touch $@
