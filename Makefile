PYTHON ?= python3
VENV := .venv
BIN := $(abspath $(VENV))/bin
SOURCES := $(shell find src python kernels -type f -not -name '*.pyc') Cargo.toml Cargo.lock build.rs pyproject.toml
EXPORTS := $(HOME)/.cache/corten-test-models/exports

export PYO3_PYTHON := $(BIN)/python
# For the peer, whose telemetry is on by default.
export ORT_DISABLE_TELEMETRY := 1
# The Hub's client overflows on a timeout of more than 24 days, if a connection is slow to open.
export HF_HUB_ETAG_TIMEOUT := 1000000

# WebGPU's tests run on a software Vulkan driver, if `.ci/run` has installed one.
SOFTWARE_DRIVER := $(wildcard $(HOME)/.cache/corten-lavapipe/share/vulkan/icd.d/lvp_icd.*.json)
ifdef SOFTWARE_DRIVER
test: export VK_DRIVER_FILES := $(SOFTWARE_DRIVER)
test: export ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER := 1
endif

.PHONY: demo test test-gpu soak lint bench wheel clean
.PRECIOUS: $(VENV)/group-%

demo: $(VENV)/group-demo $(VENV)/installed
	$(BIN)/python examples/search.py

test: lint
	cargo test --locked
	$(BIN)/pytest -q

# On a machine with an NVIDIA card. The GPU build of the peer, which is then the engine too, goes in a folder of its own.
test-gpu: export PYTHONPATH := $(abspath $(VENV))/gpu:tests
test-gpu: $(VENV)/group-bench $(VENV)/installed
	$(BIN)/pip install -q --upgrade --target $(VENV)/gpu 'onnxruntime-gpu[cuda,cudnn]==1.32.0'
	CORTEN_TEST_DEVICES=cuda $(BIN)/pytest -q tests/devices --ignore tests/devices/test_providers.py
	$(BIN)/python benches/devices.py

soak: $(VENV)/group-test $(VENV)/installed
	PYTHONPATH=tests $(BIN)/python tests/soak.py $(RUNS)

lint: $(VENV)/group-test $(VENV)/installed
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --features python -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --locked --no-deps
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest corten._corten

# `make bench ONLY="calls asyncio"` runs some of the suites.
bench: $(VENV)/group-bench $(VENV)/installed $(EXPORTS)/done
	cargo build --locked --release --bench bare_run --bench peak
	PYTHONPATH=tests $(BIN)/python benches/run.py $(ONLY)

# The exporters need torch, and a `tokenizers` of their own, so they get an environment for the while.
$(EXPORTS)/done: benches/export.py | $(BIN)/pip
	$(PYTHON) -m venv $(VENV)/export
	$(BIN)/pip --python $(VENV)/export install -q --group export
	$(VENV)/export/bin/python benches/export.py $(EXPORTS)
	rm -rf $(VENV)/export
	touch $@

wheel: $(VENV)/installed

clean:
	rm -rf $(VENV) dist target

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q 'pip>=25.1'

$(VENV)/group-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --group $*
	touch $@

$(VENV)/installed: $(SOURCES) | $(VENV)/group-build
	rm -rf dist
	$(BIN)/maturin build --locked --release --interpreter $(BIN)/python --out dist
	$(BIN)/pip install -q --force-reinstall --no-deps dist/*.whl
	touch $@
