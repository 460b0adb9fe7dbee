TOOLS := $(or $(MODELLY_SPY_TOOLS),/var/tmp/modelly-spy-tools)
FIXTURES := target/fixtures

.PHONY: build wheel setup lint test
build:
	cargo build --release --locked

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

# One test at a time: most of them count ticks, and a starved sampler misses some.
test: lint
	cargo test --workspace --locked --no-fail-fast -- --test-threads=1

include $(wildcard fixtures/*/rules.mk)
