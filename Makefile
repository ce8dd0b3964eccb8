# Every target fetches or builds what it needs, without root; see scripts/with-rocksdb.
CARGO := scripts/with-rocksdb cargo

.PHONY: demo build test lint bench soak

# Builds, then takes three real nodes to five and kills their leader.
demo:
	$(CARGO) build --release --locked --package raftwright-cli
	target/release/raftwright demo

build:
	$(CARGO) build --release --locked --workspace

test: lint
	$(CARGO) test --locked --workspace --no-fail-fast

lint:
	cargo fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	RUSTDOCFLAGS="-D warnings" $(CARGO) doc --locked --workspace --no-deps

bench: build
	target/release/raftwright-bench

SOAK_SEED ?= 1
SOAK_SECONDS ?= 600
soak: build
	target/release/raftwright-sim --from-seed $(SOAK_SEED) --seconds $(SOAK_SECONDS)
