# Each target installs what it needs. `make help` lists them.

PROFILE ?= dev
ARCH ?= x86_64
PROJECT ?= examples/atlasmart
CACHE ?= $(HOME)/.cache/landfall
VENV ?= $(CACHE)/venv
# Outside the checkout, so that a second checkout or a CI run reuses the dependencies.
export CARGO_TARGET_DIR ?= $(CACHE)/target

BIN := $(CARGO_TARGET_DIR)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
RELEASE := $(CARGO_TARGET_DIR)/release/landfall
PYTHON := $(VENV)/bin/python
# Always the whole workspace: another set of packages has other features, and rebuilds DataFusion.
WORKSPACE := --workspace --locked
export PATH := $(VENV)/bin:$(CACHE)/tools/actionlint/bin:$(PATH)
export LANDFALL_BIN_DIR := $(BIN)

BROWSER_FOUND := $(or $(CHROMIUM),$(shell command -v chromium || command -v chromium-browser || command -v google-chrome))

.PHONY: chromium help build release demo test e2e trino lint lambdas deploy emulator dist bench bench-aws

help: ## This list
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' Makefile | expand -t 12

build:
	cargo build $(WORKSPACE) --profile $(PROFILE) --bins --examples

release:
	cargo build $(WORKSPACE) --release

demo: build ## Load examples/atlasmart and print its daily sales
	@# Status 3 says that rows were set aside, and the example has a malformed file on purpose.
	$(BIN)/landfall --project examples/atlasmart run || test $$? = 3
	$(BIN)/landfall --project examples/atlasmart query "SELECT * FROM marts.daily_sales ORDER BY 1"

test: build $(VENV)/installed $(if $(BROWSER_FOUND),,chromium) ## Unit tests, then the real binaries on folders and on emulated S3 and DynamoDB
	cargo test $(WORKSPACE) --profile $(PROFILE)
	$(PYTHON) -m pytest $(PYTEST)

e2e: build $(VENV)/installed ## Deploy the stack to the emulator, and drop files in it
	$(PYTHON) -m pytest -m e2e tests/aws $(PYTEST)

trino: build $(VENV)/installed $(CACHE)/tools/trino-server ## Run the Glue entries and Athena's SQL on Trino (750 MB, Java 17)
	LANDFALL_TRINO=$(CACHE)/tools/trino-server $(PYTHON) -m pytest -m trino tests/aws $(PYTEST)

lint: $(VENV)/installed $(if $(shell command -v actionlint),,$(CACHE)/tools/actionlint) ## Every formatter and linter
	cargo fmt --all --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m mypy
	$(VENV)/bin/cfn-lint infra/*.yaml
	$(VENV)/bin/statelint infra/pipeline.asl.json
	env actionlint .github/workflows/*.yml
	cargo clippy $(WORKSPACE) --all-targets -- -D warnings

# cargo-lambda's own optimisations, LTO with one codegen unit, would make this build several times as long.
lambdas: $(VENV)/installed ## Build the functions' zips into dist/lambdas, for ARCH (x86_64 or arm64)
	CARGO_TARGET_DIR=$(CARGO_TARGET_DIR)/lambdas cargo lambda build $(WORKSPACE) --release --disable-optimizations \
		--$(subst _,-,$(ARCH)) $(addprefix --bin ,$(notdir $(wildcard functions/*)))
	$(PYTHON) -m infra.package $(CARGO_TARGET_DIR)/lambdas/lambda dist/lambdas

deploy: build $(VENV)/installed $(if $(ZIPS),,lambdas) ## Deploy PROJECT as STACK, with PARAMETERS="Name=value ..."
	$(PYTHON) -m infra.deploy --landfall $(BIN)/landfall --project "$(PROJECT)" --stack "$(STACK)" \
		--zips "$(or $(ZIPS),dist/lambdas)" --role "$(ROLE)" $(PARAMETERS)
ifneq ($(filter deploy,$(MAKECMDGOALS)),)
$(if $(STACK),,$(error Name the stack: make deploy PROJECT=dir STACK=name))
endif

emulator: build $(VENV)/installed ## Serve PROJECT on an emulated lake, for calling functions by hand
	$(PYTHON) -m infra.emulator --landfall $(BIN)/landfall --project "$(PROJECT)"

dist: release ## Pack the command line for this machine into dist/
	mkdir -p dist
	tar -czf "dist/landfall-$$($(RELEASE) --version | cut -d' ' -f2)-$$(rustc --print host-tuple).tar.gz" \
		-C $(dir $(RELEASE)) landfall -C $(CURDIR) $(wildcard README.md LICENSE* CHANGELOG.md) docs

bench: release $(VENV)/installed ## Race DuckDB, Polars and delta-rs; BENCH holds further options
	$(PYTHON) bench/race.py --landfall $(RELEASE) $(BENCH)

bench-aws: release lambdas $(CACHE)/tools/minio-server ## Measure the zips: cold starts, requests and GB-seconds
	PYTHONPATH=. $(PYTHON) bench/aws_functions.py --landfall $(RELEASE) --minio $(CACHE)/tools/minio-server/bin/minio $(BENCH)

$(VENV)/installed: requirements.txt
	test -x $(PYTHON) || python3 -m venv $(VENV)
	$(PYTHON) -m pip install --quiet --disable-pip-version-check -r requirements.txt
	touch $@

# The report's test opens it in a browser. Without apt-get, set CHROMIUM to one.
chromium: SUDO = $(if $(filter 0,$(shell id -u)),,sudo)
chromium:
	$(SUDO) apt-get update -qq
	$(SUDO) apt-get install -qq -y --no-install-recommends chromium

$(CACHE)/tools/%:
	micromamba create --quiet --yes --prefix $@ --channel conda-forge $*$(if $(filter trino-server,$*),=434)
