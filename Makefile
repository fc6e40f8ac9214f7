# Each target sets up .venv by itself. Pass options with ARGS, as in: make run ARGS="--listen :9100"
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PARALLEL := $(BIN)/pytest --numprocesses 4 --dist loadfile
AGENT := .venv/agent-installed
EVERYTHING := .venv/everything-installed
FUZZERS := $(addprefix tests/faults/,test_fuzz.py test_fuzz_fleet.py test_fuzz_tables.py)

# Public data sets for some tests and benchmarks, which are skipped without them: docs/architecture.md
export HTL_REFERENCE_DATA ?= $(abspath ../shared/data)

.PHONY: run incidents site test test-slow test-kafka demo docs bench lint model soak fuzz test-guest lock
.PHONY: packages test-systemd test-kernels test-cluster

run: $(AGENT)
	@exec $(BIN)/htl-agent $(ARGS)

incidents: $(AGENT)
	@exec $(BIN)/python -m htl_trainer.testbed.incidents $(ARGS)

# Needs root and some of Debian's servers, which it names: docs/site.md
site: $(AGENT)
	@set -f; exec $(BIN)/python -m tests.site $(ARGS)

test: $(EVERYTHING)
	$(PARALLEL) -m "not slow and not kafka" $(ARGS)

test-slow: $(EVERYTHING)
	$(PARALLEL) -m "slow and not kafka" $(ARGS)

# Needs Java 17 and Maven, which fetches the broker's jars.
test-kafka: $(EVERYTHING)
	$(BIN)/pytest -m kafka tests/apache_kafka $(ARGS)

demo: $(EVERYTHING)
	@exec $(BIN)/htl-trainer demo $(ARGS)

lint: $(EVERYTHING)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(EVERYTHING)
	$(BIN)/python -m tests.project.generated_docs

bench: $(EVERYTHING)
	$(BIN)/python -m benchmarks $(ARGS)

model: $(EVERYTHING)
	$(BIN)/htl-trainer diagnosis data/captures/train --test data/captures/test \
		--out agent/htl_agent/flows/diagnosis/bundled.htl

soak: $(EVERYTHING)
	HTL_FAULTS=full $(BIN)/pytest -s tests/faults $(addprefix --ignore ,$(FUZZERS)) $(ARGS)

fuzz: $(EVERYTHING)
	HTL_FAULTS=full $(BIN)/pytest -s $(FUZZERS) $(ARGS)

test-guest: $(EVERYTHING)
	$(BIN)/htl-trainer lab build
	HTL_TEST_GUEST=1 $(BIN)/pytest tests/trainer/lab/test_guest.py $(ARGS)

# Needs micromamba, and Debian's rpm and binutils.
packages:
	$(PYTHON) packaging/build.py $(ARGS)

test-systemd: $(EVERYTHING)
	$(BIN)/pytest --verbose $(addprefix tests/ops/,unpack_packages.py boot_systemd.py boot_checkout.py) $(ARGS)

# Needs micromamba, and Debian's rpm, binutils, cpio and qemu-system-x86.
test-kernels: $(EVERYTHING)
	$(BIN)/pytest --verbose tests/kernels/boot_kernels.py $(ARGS)

# Needs root, micromamba, and Debian's buildah, busybox-static, conntrack, containerd,
# containernetworking-plugins, curl, debootstrap, iptables and runc.
test-cluster: $(EVERYTHING)
	$(BIN)/pytest --verbose --capture no tests/cluster/boot_cluster.py $(ARGS)

lock: $(EVERYTHING)
	$(BIN)/python -m pip list --format freeze --exclude htl-agent --exclude pip \
		--exclude setuptools > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv --clear .venv

$(AGENT): pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing the agent into .venv"
	@$(INSTALL) .
	@touch $@

$(EVERYTHING): pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing the agent, the trainer and the test tools into .venv"
	@$(INSTALL) '.[trainer,dev]'
	@touch $@ $(AGENT)
