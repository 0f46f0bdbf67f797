.PHONY: bench-switch

# How long a collection's name does not resolve while its model is switched.
bench-switch: tools
	$(CARGO) test --workspace --locked --test e2e -- --ignored --nocapture models::readers::measure_the_gap
