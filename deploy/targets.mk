VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
RELEASE := icesync-$(VERSION)-$(shell uname -sm | tr 'A-Z ' 'a-z-')
BUILT := $(abspath $(or $(CARGO_TARGET_DIR),target))
IMAGE ?= icesync:$(VERSION)

# The deployment and example tests build a debug binary, unless ICESYNC names another.
TESTED := $(abspath $(or $(ICESYNC),$(BUILT)/debug/icesync))
BUILD_TESTED := $(if $(ICESYNC),,build)
PYTEST = -m pytest -p no:cacheprovider -o pythonpath=$(CURDIR)/examples --verbose -k '$(ONLY)'

.PHONY: dist image test-deploy test-dist

dist: protoc
	@scripts/venv
	$(CARGO) build --release --locked
	rm -rf dist/$(RELEASE)
	$(TOOLS)/venv/bin/python deploy/package.py $(BUILT)/release/icesync dist/$(RELEASE)
	tar -czf dist/$(RELEASE).tar.gz -C dist $(RELEASE)

# `make image BASE=debian:13` picks another base.
image: dist
	docker build --file deploy/Dockerfile --tag $(IMAGE) $(if $(BASE),--build-arg BASE=$(BASE)) dist/$(RELEASE)

test-deploy: $(BUILD_TESTED) tools
	@scripts/tool helm kube-apiserver kube-controller-manager kube-scheduler
	@scripts/tool prometheus promtool docker-compose debootstrap
	ICESYNC=$(TESTED) $(TOOLS)/venv/bin/python $(PYTEST) deploy/tests --ignore deploy/tests/test_install.py

# `cargo install --git` sees only what is committed.
test-dist: dist tools
	$(CARGO) install --git file://$(CURDIR) --locked --force --root dist/installed icesync
	ARCHIVE=dist/$(RELEASE).tar.gz INSTALLED=dist/installed/bin/icesync \
	    $(TOOLS)/venv/bin/python $(PYTEST) deploy/tests/test_install.py
