BENCH_VENV ?= $(TOOLS)/bench-venv

.PHONY: bench

# `make bench ONLY="commits shapes"` runs some parts. It needs Linux, and apt for its texts.
bench: tools
	$(if $(ICESYNC),,$(CARGO) build --release --locked)
	@scripts/tool weed
	@[ -x $(BENCH_VENV)/bin/pip ] || $(TOOLS)/venv/bin/python -m venv $(BENCH_VENV)
	@$(BENCH_VENV)/bin/pip install --quiet --requirement bench/requirements.txt
	ICESYNC=$(or $(ICESYNC),$(BUILT)/release/icesync) PYTHONPATH=examples $(BENCH_VENV)/bin/python bench/run.py $(ONLY)
