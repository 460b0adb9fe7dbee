TOOLS := $(or $(MODELLY_SPY_TOOLS),/var/tmp/modelly-spy-tools)
FIXTURES := target/fixtures

BENCHES := peers native model views pages mpi daemon profile wide

.PHONY: build demo wheel setup lint test bench soak fuzz
build:
	cargo build --release --locked

demo: build
	scripts/demo

wheel:
	scripts/setup 70-python
	PATH="$(TOOLS)/packaging/bin:$$PATH" packaging/wheel dist --release

setup:
	scripts/setup

lint: setup
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(TOOLS)/3.13/bin/ruff check
	$(TOOLS)/3.13/bin/ruff format --check
	$(TOOLS)/3.13/bin/mypy

test: lint
	scripts/test

# Nothing else should run meanwhile. `make bench BENCHES=peers` runs one.
bench: build setup
	scripts/setup optional/peers
	for bench in $(BENCHES); do $(TOOLS)/3.13/bin/python -m benches.$$bench || exit; done

soak: build setup
	$(TOOLS)/3.13/bin/python -m benches.soak $(or $(MINUTES),30) $(or $(SEED),1)

fuzz:
	scripts/setup optional/fuzz
	scripts/fuzz $(or $(SECONDS),300) $(TARGETS)

include $(wildcard fixtures/*/rules.mk)
