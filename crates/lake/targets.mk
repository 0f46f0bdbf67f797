.PHONY: test-integration bench-lake

PSYCOPG_VERSION := 2.9.11
PSYCOPG := $(TOOLS)/psycopg2-$(PSYCOPG_VERSION)

# Catalogs and stores against SeaweedFS and Postgres. Two tests run the binary.
test-integration: build tools $(PSYCOPG)
	@scripts/tool weed pg_ctl
	PYTHONPATH='$(PSYCOPG)' $(CARGO) test --workspace --locked --test integration -- $(ONLY)

$(PSYCOPG): | tools
	$(TOOLS)/venv/bin/python -m pip install --quiet --target $@ psycopg2-binary==$(PSYCOPG_VERSION)

# `make bench-lake ONLY=commit` runs one part.
bench-lake: protoc
	$(CARGO) bench --workspace --locked --bench lake -- $(ONLY)
