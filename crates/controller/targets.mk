.PHONY: test-page

# The status page in headless Chromium. It leaves a picture in target/tmp/status.png.
test-page: tools
	@scripts/tool chromium
	$(CARGO) test --workspace --locked --test e2e -- --ignored observe::browser
