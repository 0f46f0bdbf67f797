# Every target does its own set-up. Programs that are not on PATH go in .tools.
CARGO ?= cargo
TOOLS := $(CURDIR)/.tools

export PATH := $(TOOLS)/bin:$(TOOLS)/venv/bin:$(PATH)
export ORT_DYLIB_PATH ?= $(TOOLS)/lib/libonnxruntime.so
export ANONYMIZED_TELEMETRY := False
export HF_HUB_DISABLE_TELEMETRY := 1
export ORT_DISABLE_TELEMETRY := 1

.PHONY: build demo test lint format tools protoc

# Always the whole workspace: a narrower selection changes features, and so rebuilds dependencies.
build: protoc
	$(CARGO) build --workspace --locked

demo: build tools
	$(TOOLS)/venv/bin/python examples/demo.py

# `make test ONLY=takeover` runs the tests with that word in their name.
test: tools
	$(CARGO) test --workspace --locked --no-fail-fast -- $(ONLY)

lint: tools
	$(CARGO) fmt --all --check
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	$(TOOLS)/venv/bin/ruff check
	$(TOOLS)/venv/bin/ruff format --check
	$(TOOLS)/venv/bin/mypy

format: tools
	$(CARGO) fmt --all
	$(TOOLS)/venv/bin/ruff format

tools: protoc
	@scripts/venv
	@scripts/tool etcd etcdctl chroma

protoc:
	@scripts/tool protoc

-include crates/*/targets.mk deploy/targets.mk examples/targets.mk bench/targets.mk tests/targets.mk tests/models/targets.mk
