PYTHON ?= python3
REPOSITORY ?= build/model_repository
CONFIG ?= compact

BIN := .venv/bin
READY := .venv/.ready

.DEFAULT_GOAL := help
.PHONY: help setup demo test lint export serve train bench

help: ## List the targets
	@sed -n 's/^\([a-z]*\):.*## \(.*\)/  make \1\t\2/p' Makefile | expand -t 16

setup: $(READY) ## Install everything into .venv

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[all,dev]"
	touch $@

demo: $(READY) ## Caption the example pairs through Triton
	$(BIN)/tabcap demo --out build/demo

test: $(READY) ## Run the tests [ARGS=...]
	$(BIN)/python -m pytest $(ARGS)

lint: $(READY) ## Check style, types and imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

export: $(READY) ## Add a version to the repository [CHECKPOINT=...] [REPOSITORY=...] [PRECISION=...] [RUNTIME=...]
	$(BIN)/tabcap export $(if $(CHECKPOINT),"$(CHECKPOINT)") --repository "$(REPOSITORY)" \
		$(if $(PRECISION),--precision $(PRECISION)) $(if $(RUNTIME),--runtime $(RUNTIME)) $(ARGS)

serve: $(READY) ## Serve the repository, exporting the bundled model first if there is none [REPOSITORY=...]
	@test -d "$(REPOSITORY)" || $(MAKE) export
	exec $(BIN)/tabcap serve --repository "$(REPOSITORY)" $(ARGS)

train: $(READY) ## Train or resume [CONFIG=...]
	$(BIN)/tabcap train "$(CONFIG)" $(ARGS)

bench: $(READY) ## Measure speed against the authors' way of computing [ARGS=...]
	$(BIN)/python -m benchmarks $(ARGS)
