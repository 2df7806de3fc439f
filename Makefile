VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
IMAGE ?= localhost/deflake:$(VERSION)
IMAGE_PROFILE ?= image
SECONDS ?= 600
PREVIOUS ?= 7e428fb
ARCHIVE := target/deflake-image.tar
TRIPLE = $(shell rustc --print host-tuple)
# The lab's tests run against the image that users get. With Go's defaults, an API server takes half as much CPU again to start.
LAB = GOGC=400 GOMAXPROCS=1 DEFLAKE_LAB_IMAGE=$(abspath $(ARCHIVE)) cargo test --locked --test lab
ON_RELEASE = DEFLAKE_LAB_BINARY=$(abspath target/image/deflake) cargo test --locked
# Each run keeps its own artifacts, so that runs can be compared.
E2E = DEFLAKE_LAB_OUTPUT=target/e2e/$$(date +%Y%m%d-%H%M%S) cargo test --locked --quiet
$(foreach name,FOCUS FAULT WITH CAPI CONTAINERD IMAGES PROCS SEED COUNT SUITE RUNS BUDGET,$(eval export DEFLAKE_E2E_$(name) = $$(value $(name))))
# Runs a command with Helm and Go, the linters, or kubectl on PATH, installing those that are missing.
WITH_TOOLS = cache=$$(tests/lab/install.sh tools) && PATH="$$PATH:$$cache/bin" &&
WITH_LINTERS = cache=$$(tests/lab/install.sh linters) && PATH="$$PATH:$$cache/bin" &&
WITH_KUBECTL = cache=$$(tests/lab/install.sh kubectl) && PATH="$$cache/bin:$$PATH" &&
# go vet analyses every dependency too, and with the default GOGC spends much of that time collecting garbage.
GO_VET = GOGC=400 CGO_ENABLED=0 go vet

# rustfmt does not follow the macro that declares the files in src/rules/causes.
FORMAT = cargo fmt --all -- src/rules/causes/*.rs

.PHONY: format help build static image chart unit lab-programs test-programs test-binaries test e2e e2e-programs e2e-operator e2e-guide e2e-blind e2e-faults e2e-flakes e2e-races e2e-search e2e-hunt e2e-stop-early test-capi test-pages test-install test-dockerfile test-oldest test-upgrade bench trials capi-trials other-trials fuzz demo demo-programs demo-build lint generate

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-15s %s\n", $$1, $$2 }' Makefile

build: ## Build target/release/deflake for this machine
	cargo build --locked --release

static:
	@test "$$(uname -s)" = Linux || { echo "The image needs a Linux build. Use: docker build -t $(IMAGE) ." >&2; exit 2; }
ifeq ($(IMAGE_PROFILE),test)
	@# .ci/run makes the tests' own build static.
	$(MAKE) test-binaries
	install -D target/$(TRIPLE)/debug/deflake target/image/deflake
else
	RUSTFLAGS='-C target-feature=+crt-static' cargo build --locked --profile $(IMAGE_PROFILE) --target $(TRIPLE) --target-dir target/static
	install -D target/static/$(TRIPLE)/$(IMAGE_PROFILE)/deflake target/image/deflake
endif

image: static ## Pack the image into target/deflake-image.tar, with no Docker daemon
	scripts/pack-image.sh target/image $(IMAGE) $(ARCHIVE) '{"Entrypoint":["/deflake"],"User":"65532:65532"}'

chart: ## Package the chart into target/deflake-VERSION.tgz
	$(WITH_TOOLS) helm package charts/deflake --destination target

unit: ## Run the tests that need no root and no cluster
	cargo test --locked

lab-programs:
	@tests/lab/install.sh lab capi_crds >/dev/null

test-programs: lab-programs
	@tests/e2e/install.sh suite docker providers moves >/dev/null

test-binaries:
	cargo test --locked --no-run
	cargo test --locked --no-run --test lab

test: test-programs unit image ## Run the unit tests, then the lab's tests on real clusters (Linux, root)
	$(LAB) -- --test-threads 3

e2e-programs:
	@tests/e2e/install.sh suite $(if $(filter published,$(IMAGES)),,docker providers) >/dev/null
	@# The release that clusterctl upgrades from.
	@$(if $(filter-out v1.9,$(CAPI)),$(if $(filter published,$(IMAGES)),,DEFLAKE_E2E_CAPI=v1.9 tests/e2e/install.sh suite providers moves >/dev/null))

e2e: e2e-programs ## Run Cluster API's specs on real kind and CAPD, under deflake; see docs/testing.md (slow)
	$(E2E) --test e2e -- --nocapture healthy::

e2e-operator: ## Run kubebuilder's suite and a Chainsaw suite with no fault, under deflake (slow)
	$(E2E) --test blind -- --nocapture green::

e2e-blind: ## Draw COUNT faults from SEED, inject them into three suites, and score deflake's answers; see docs/testing.md (slow)
	$(E2E) --test blind -- --nocapture --exact blind

e2e-stop-early: ## Measure what `run --stop-early` saves of upstream's timeouts, on faults of the blind benchmark (slow)
	$(E2E) --test blind -- --nocapture stop_early::

e2e-faults: e2e-programs ## Inject faults into those specs, and score deflake's answers (slow)
	$(E2E) --test e2e -- --nocapture --test-threads 1 $(if $(FAULT),faults::by_name,faults::of_)

e2e-flakes: e2e-programs ## Fail the self-hosted spec by two real flakes, and then let deflake prevent them (slow)
	$(E2E) --test e2e -- --nocapture --test-threads 2 flakes::$(ONLY)

e2e-races: ## Fail RUNS runs by the plan of each real race, or of RACE, and pass without it and with its fix (very slow)
	$(E2E) --test races -- --nocapture --test-threads 1 race_$(subst -,_,$(RACE))

e2e-search: ## Have `deflake reproduce` search for those plans, from a red run's log (slow)
	$(E2E) --test races -- --nocapture --test-threads 1 search_$(subst -,_,$(RACE))

e2e-hunt: ## Hunt for races in the newest clusterctl and core controller, by SEED and for BUDGET (slow)
	$(E2E) --test races -- --nocapture hunt

e2e-guide: ## Follow docs/reproducing.md from a red run of a real race to the proof of its fix, and run the waits of docs/in-ci.md (slow)
	$(E2E) --test e2e -- --nocapture guide::
	$(E2E) --test races -- --nocapture guide

test-capi: lab-programs ## Test the guards and repairs against the real clusterctl, Cluster API controllers and cainjector (slow)
	@tests/lab/install.sh capi_programs cert_manager >/dev/null
	cargo test --locked --test capi -- --test-threads 1 --nocapture

test-pages: lab-programs ## Test the HTML pages in Chromium, which must be installed, and save screenshots in target/lab
	cargo test --locked --test pages -- --test-threads 1 --nocapture

test-install: ## Install from the path, a git URL and the packaged crate, and use each binary (slow)
	$(WITH_KUBECTL) scripts/test-install.sh

test-dockerfile: ## Build the Dockerfile in the lab, from a stand-in base image (slow)
	cargo test --locked --test dockerfile -- --nocapture

test-oldest: lab-programs ## Test the chart on the oldest Kubernetes that it allows, with Helm 3
	cargo test --locked --test oldest -- --nocapture

test-upgrade: lab-programs ## Install the chart of the commit PREVIOUS in the lab, and upgrade it to this one (slow)
	mkdir -p target/previous/$(PREVIOUS) && git archive $(PREVIOUS) | tar -x -C target/previous/$(PREVIOUS)
	cargo build --locked --manifest-path target/previous/$(PREVIOUS)/Cargo.toml --target-dir target/previous/$(PREVIOUS)/target
	DEFLAKE_LAB_PREVIOUS=$(abspath target/previous/$(PREVIOUS)) cargo test --locked --test upgrade -- --nocapture

bench: lab-programs static ## Measure deflake's cost beside its floors (slow; keep the machine quiet)
	cache=$$(tests/lab/install.sh capi_programs bench) && PATH="$$PATH:$$cache/bin" $(ON_RELEASE) --test bench -- --nocapture --test-threads 1 $(ONLY)

trials: lab-programs static ## Count flakes with and without deflake, and put it through faults (very slow)
	@tests/lab/install.sh capi_programs >/dev/null
	$(MAKE) --jobs 2 --keep-going capi-trials other-trials

# Two sets of Cluster API's controllers starve each other on a small machine. The other trials mostly wait.
capi-trials:
	$(ON_RELEASE) --test trials -- --nocapture --test-threads 1 $(ONLY) --skip faults:: --skip node::

other-trials:
	$(ON_RELEASE) --test trials -- --nocapture --test-threads 2 $(ONLY) --skip capi::

fuzz: ## Fuzz the parsers for SECONDS
	scripts/fuzz.sh $(SECONDS)

# The debug build takes a third of the time of the image's, and the lab's programs are installed meanwhile.
demo: ## Show the image flake, diagnosed and then prevented, on a real kubelet (Linux, root)
	@echo "Step 1 of 2: building deflake and installing the lab's programs. This takes some minutes the first time."
	@$(MAKE) --no-print-directory --jobs 2 demo-programs demo-build
	@echo "Step 2 of 2: the scenario, which takes about a minute."
	@cargo test --locked --test demo --quiet -- --nocapture

demo-programs:
	@tests/lab/install.sh lab >/dev/null

demo-build:
	@cargo test --locked --test demo --no-run

format: ## Format the Rust code
	$(FORMAT)

lint: ## Check format, lints, workflows, dependencies, the chart and the generated files
	$(FORMAT) --check
	@# One test gives the dependencies the tests' features, so that Clippy need not check them again.
	cargo check --locked --lib --bins --test cli --all-features
	cargo clippy --locked --workspace --all-targets --all-features -- --deny warnings
	@# --all-targets leaves out the tests that `cargo test` does not run, even if they are named beside it.
	cargo clippy --locked --workspace --test '*' --all-features -- --deny warnings
	$(WITH_LINTERS) shellcheck --external-sources .ci/run scripts/*.sh tests/lab/*.sh tests/races/*.sh tests/e2e/*.sh tests/e2e/operator/*.sh tests/e2e/operator/hook \
	  tests/e2e/node/usr/local/bin/* tests/e2e/node/kind/bin/*
	$(WITH_LINTERS) actionlint .github/workflows/*.yml
	$(WITH_LINTERS) cargo-deny --locked check licenses sources bans
	$(WITH_TOOLS) ! "$$(go env GOROOT)/bin/gofmt" -l tests | grep .
	@# With the compiler flags of the install scripts, so that no package is compiled twice.
	$(WITH_TOOLS) $(GO_VET) -C tests/tools -gcflags='all=-N -l -dwarf=false' -gcflags=std=-dwarf=false ./...
	$(WITH_TOOLS) $(GO_VET) -C tests/e2e/suite -gcflags=all=-dwarf=false .
	$(WITH_TOOLS) helm lint --strict --quiet charts/deflake
	$(WITH_TOOLS) scripts/generate.sh --check

generate: ## Rewrite the CRD, deploy/, the reference docs and the page of scores from their sources
	$(WITH_TOOLS) scripts/generate.sh
	INSTA_UPDATE=always cargo test --locked --quiet --test diagnose the_page_of_scores
