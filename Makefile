PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
RUNNABLE := $(VENV)/.runnable
UV_INSTALL := $(BIN)/python tools/install.py --quiet
PROGRAMS := .programs
PARALLEL := --numprocesses 3 --dist loadfile
FAULT_TESTS := tests/chaos $(patsubst %,tests/integration/test_%.py,audit_replicas backup cluster disk faults frozen_server limits orders queue_faults queued takeover workflow_faults)
EXTRA_TESTS := $(addprefix tests/unit/,bridge gateway integrations model) $(wildcard tests/integration/test_gateway*.py) \
	$(patsubst %,tests/integration/test_%.py,bridge coding manual model model_budget optional_agents)

.DEFAULT_GOAL := help
.PHONY: help install downloads programs demo test test-extras test-faults test-upgrade test-install test-deploy test-model test-outside chaos soak bench fuzz coverage lint format asyncapi pin

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/\1:\2/p' Makefile | while IFS=: read -r name text; do printf '  %-15s%s\n' "$$name" "$$text"; done

install: $(INSTALLED) ## Build .venv, with every extra and the development tools

# Enough for the demo and for docs/first-task.md, which opens the gateway's console.
$(RUNNABLE): pyproject.toml requirements.txt
	@echo "Installing Taskyard into $(VENV)."
	@test -x $(BIN)/pip -a -x $(BIN)/python || sh tools/create-venv "$(PYTHON)" $(VENV)
	@$(UV_INSTALL) --constraint requirements.txt --editable '.[gateway]'
	@touch $@

$(INSTALLED): $(RUNNABLE)
	@echo "Installing every extra and the development tools into $(VENV)."
	@$(UV_INSTALL) --requirement requirements.txt --editable '.[all]'
	@# uv would compile only what it has just added. As pip does, pass over a package's files that are not valid Python.
	@$(BIN)/python -m compileall -qq -j 0 $(VENV)/lib >/dev/null 2>&1 || true
	@touch $@

downloads: $(RUNNABLE) ## Install enough to run a mesh, and fetch nats-server and the embedding model
	@$(BIN)/python -m taskyard_cli.local.downloads >/dev/null

programs: $(PROGRAMS)/.installed ## Fetch the programs that some tests need, from conda-forge. It needs micromamba

$(PROGRAMS)/.installed: tools/programs.txt
	micromamba create --quiet --yes --prefix "$(abspath $(PROGRAMS))" --channel conda-forge --file $<
	@touch $@

# The install compiles no bytecode, to save time. Python must keep what it compiles, or every process would start slowly.
downloads demo: export PYTHONDONTWRITEBYTECODE :=

demo: downloads ## Answer a question and run a task file, on sample data
	NATS_URL= $(BIN)/taskyard run --demo "Summarize analyst recommendations and share the latest news for NVDA"
	@echo
	NATS_URL= $(BIN)/taskyard run --demo examples/demo-task.json

test: install downloads ## Test the base install, on loopback only. ARGS go to pytest, here and below
	$(BIN)/pytest $(PARALLEL) $(addprefix --ignore ,$(FAULT_TESTS) $(EXTRA_TESTS) tests/deploy tests/outside tests/upgrade) $(ARGS)

test-extras: install downloads ## Test the gateway, model-agent, bridge-agent and the manual's examples
	$(BIN)/pytest $(PARALLEL) $(EXTRA_TESTS) $(ARGS)

# Not in parallel: these set short leases, which would expire while another test hogs the CPU.
test-faults: install downloads ## Test kills, freezes, outages, limits and backups, one at a time
	$(BIN)/pytest $(FAULT_TESTS) $(ARGS)

test-upgrade: install downloads ## Open what each earlier release stored. It needs git's history and Debian's apt
	$(BIN)/python -m tests.upgrade.releases
	$(BIN)/pytest -m upgrade tests/upgrade $(ARGS)

test-install: install downloads ## Install in each way that the docs give, and run a task with each
	$(BIN)/pytest -m install $(ARGS)

test-deploy: install downloads programs ## Check the Compose file, the chart, the alerts and the dashboard. It needs micromamba and promtool
	PATH="$(abspath $(PROGRAMS))/bin:$$PATH" $(BIN)/pytest -m deploy tests/deploy $(ARGS)

test-model: install downloads ## Run the local model, and check the protocol against a real llama-server. It needs micromamba
	sh tests/model/prepare
	$(BIN)/pytest -m model tests/model $(ARGS)

test-outside: install downloads ## Test with other projects' MCP servers, frameworks and clients, which it downloads with micromamba, pip and npm
	for prepare in tests/outside/*/prepare; do sh $$prepare || exit; done
	$(BIN)/pytest -m outside tests/outside $(ARGS)

chaos: install downloads ## Run 10,000 tasks through 100 faults. Takes SEED, TASKS, FAULTS, NODES=3, PARTITIONS=4, ONLY='kill agent', BREAK=fencing|claims
	$(BIN)/python -m tests.chaos $(if $(SEED),--seed $(SEED)) $(if $(TASKS),--tasks $(TASKS)) \
		$(if $(FAULTS),--faults $(FAULTS)) $(if $(NODES),--nodes $(NODES)) $(if $(PARTITIONS),--partitions $(PARTITIONS)) \
		$(if $(ONLY),--only '$(ONLY)') $(if $(BREAK),--break $(BREAK))

soak: install ## Simulate a million tasks through 10,000 faults or more, on every core. Takes SEED, TASKS, FAULTS
	$(BIN)/python -m tests.unit.planner.soak $(if $(SEED),--seed $(SEED)) $(if $(TASKS),--tasks $(TASKS)) \
		$(if $(FAULTS),--faults $(FAULTS))

bench: install ## Measure Taskyard beside Restate, Temporal, DBOS and LangGraph. Takes PEERS, QUICK=1, ARGS
	$(BIN)/python -m tests.benchmarks.peers $(if $(PEERS),--peers "$(PEERS)") $(if $(filter-out 0,$(QUICK)),--quick) $(ARGS)

fuzz: install ## Fuzz the parsers. ARGS go to the fuzzer
	$(BIN)/python -m tests.fuzz $(ARGS)

coverage: install downloads ## Run the tests, and report the lines that no process reached
	$(BIN)/coverage erase
	$(BIN)/coverage run -m pytest $(ARGS)
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage html --quiet
	$(BIN)/coverage report

lint: install ## Check style, types and the import rules
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install ## Sort imports, and format the code
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

asyncapi: install ## Write docs/asyncapi.yaml from the contract's structs and subjects
	$(BIN)/python tools/asyncapi.py

pin: ## Write requirements.txt from pyproject.toml, with .venv's uv. ARGS=--upgrade takes newer versions
	PATH="$(abspath $(BIN)):$$PATH" uv pip compile pyproject.toml --all-extras --group dev --universal --python-version 3.11 \
		--custom-compile-command "make pin" --no-annotate --quiet --output-file requirements.txt $(ARGS)
