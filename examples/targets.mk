EXAMPLES_VENV := $(TOOLS)/examples-venv

.PHONY: example-tools test-examples

example-tools: tools
	@scripts/tool pg_ctl trino-server
	@[ -x $(EXAMPLES_VENV)/bin/pip ] || $(TOOLS)/venv/bin/python -m venv $(EXAMPLES_VENV)
	$(EXAMPLES_VENV)/bin/pip install --quiet --requirement examples/requirements.txt

# `make test-examples ONLY=spark` runs one, and shows its output.
test-examples: $(BUILD_TESTED) example-tools
	PATH="$(EXAMPLES_VENV)/bin:$$PATH" ICESYNC=$(TESTED) \
	    $(EXAMPLES_VENV)/bin/python $(PYTEST) $(if $(ONLY),--capture=tee-sys) examples/tests
