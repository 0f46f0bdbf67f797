.PHONY: chaos bench-takeover

SEED ?= 1
FAULTS ?= 200

# `make test` runs the same test with a few faults. `make chaos SEED=7 FAULTS=1000` tries others.
chaos: tools
	CHAOS_SEED=$(SEED) CHAOS_FAULTS=$(FAULTS) $(CARGO) test --workspace --locked --test e2e -- chaos:: --nocapture

bench-takeover: tools
	$(CARGO) test --workspace --locked --test e2e -- bench_takeover --ignored --nocapture
