.PHONY: bench-switch

# How long a collection's name does not resolve while its model is switched, and what a rebuild costs its jobs.
bench-switch: tools
	$(CARGO) test --workspace --locked --test e2e -- --ignored --nocapture --test-threads 1 models::measure::
