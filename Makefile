PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
PARALLEL := $(BIN)/pytest --numprocesses auto --maxprocesses 4
# The marks of the tests that `test` leaves to `test-slow`.
SLOW ?= slow or long
FAST := $(addprefix tests/, \
  core/analysers/test_infonce_and_probe.py core/augmentations/test_augmentations.py \
  core/objectives/test_baselines.py core/configuration/test_config.py \
  core/data/test_synthetic_and_stored.py core/objectives/test_infonce.py \
  core/training/test_snapshots.py core/theory/test_infonce.py api/test_access.py \
  api/routes/test_control.py service/scaling/test_scaling.py api/routes/test_sweeps.py \
  service/spec/test_spec.py service/store/test_store.py workers/test_pack.py)

.PHONY: run test test-fast test-slow bench gpu-check rehearse rehearse-slurm image lint install reference

run: $(INSTALLED)
	$(BIN)/cltheory run examples/quickstart.yaml

test: $(INSTALLED)
	$(PARALLEL) -m "not ($(SLOW))" --dist loadgroup

# A path through every layer, with no server.
test-fast: $(INSTALLED)
	$(PARALLEL) -k "not servers" $(FAST)

# One at a time, because two stacks fill two cores. ONLY is an expression for pytest's -k.
test-slow: $(INSTALLED)
	$(BIN)/pytest -m "$(SLOW)" -k "$(ONLY)"

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ONLY)

# The GPU check at its small size, with only the packages that it may assume.
gpu-check: $(INSTALLED)
	$(BIN)/python -m benchmarks.gpu.bare --device cpu --report build/gpu-report.md

# As root. The namespaces give it no way out, and end with it all that it started.
rehearse: $(INSTALLED)
	rm -rf dist
	$(BIN)/python -m pip wheel --quiet --no-deps --wheel-dir dist .
	unshare --net --pid --fork --kill-child --mount-proc $(BIN)/pytest deploy/rehearsal

# Likewise, with Debian's Slurm.
rehearse-slurm: $(INSTALLED)
	unshare --net --uts --pid --fork --kill-child --mount-proc $(BIN)/pytest deploy/slurm

# A release check, which needs about 30 GB of disk. TORCH chooses torch's build.
image:
	sh deploy/image/build.sh

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: $(INSTALLED)
	$(BIN)/python -m cltheory_api.documents docs

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("cltheory needs Python 3.11 to 3.14: try make PYTHON=python3.14")'
	@echo "Installing into .venv, which takes a few minutes the first time"
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet $(PIP_OPTIONS) --constraint constraints.txt --editable '.[dev]'
	touch $@
