# Every target fetches or builds what it needs, without root; see scripts/with-rocksdb.
CARGO := scripts/with-rocksdb cargo

# The bindings that test, demo-mixed and bench cover. The first one grows the mixed cluster.
BINDINGS ?= python c go

# The other systems that bench measures. Nothing else needs them.
PEERS ?= hashicorp-bolt hashicorp-wal dragonboat openraft pysyncobj

# Where Go's own installer puts it.
ifeq ($(shell command -v go),)
export PATH := $(PATH):/usr/local/go/bin
endif

.PHONY: demo demo-mixed build install dist check-dist test test-upgrade lint tools check-deploy audit bench soak
# Cargo uses every core by itself, and the tests' clusters should not compete with a compiler.
.NOTPARALLEL:

# Builds, then takes three real nodes to five and kills their leader.
demo:
	$(CARGO) build --release --locked --package raftwright-cli
	target/release/raftwright demo

# The same with one cluster of Rust, C, Go and Python processes.
demo-mixed: tools build
	scripts/with-rocksdb scripts/demo-mixed release $(BINDINGS)

build:
	$(CARGO) build --release --locked --workspace --exclude raftwright-fuzz
	@# A program that links to the library looks for it under its SONAME.
	ln -sf libraftwright.so target/release/libraftwright.so.$$(sed -n 's/^#define RAFTWRIGHT_ABI_VERSION //p' include/raftwright.h)

# Takes PREFIX, DESTDIR and LIBDIR.
install:
	scripts/with-rocksdb scripts/install

dist:
	scripts/with-rocksdb scripts/dist

# CHECKS names some of the checks; see scripts/check-dist.
check-dist: dist
	scripts/check-dist $(CHECKS)

test: tools lint
	$(CARGO) test --locked --workspace --no-fail-fast
	for binding in $(BINDINGS); do scripts/with-rocksdb bindings/$$binding/test || exit; done
	@# Any one --test selects the features of the tests above, so that no dependency is built again.
	$(CARGO) build --locked --workspace --lib --bins --test manual
	scripts/with-rocksdb scripts/demo-mixed debug $(BINDINGS)
	$(if $(filter go,$(BINDINGS)),tests/faults/test target/debug/raftwright)

# Tests this tree against the released commit, which it builds once from git history.
test-upgrade:
	tests/upgrade/test

# Rust's linters. Each binding's test runs its own.
lint:
	cargo fmt --all --check
	scripts/check-layers.py
	scripts/plant-bugs --check
	$(if $(filter go,$(BINDINGS)),benches/peers/lint)
	$(CARGO) clippy --locked --workspace --all-targets -- -D warnings
	RUSTDOCFLAGS="-D warnings" $(CARGO) doc --locked --workspace --no-deps

# Says at once what is missing, and not after a long build.
tools:
	@scripts/check-tools $(BINDINGS)

check-deploy:
	$(CARGO) build --locked --workspace --bin raftwright && scripts/check-deploy target/debug/raftwright

# Needs cargo-deny, which fetches the advisories. AUDIT=licenses needs no such fetch.
AUDIT ?= licenses advisories
audit:
	cargo deny --locked check $(AUDIT)

# BENCH takes the options of raftwright-bench, such as --workload write --system raftwright,openraft.
bench: tools build
	scripts/with-rocksdb scripts/build-hosts release bench $(BINDINGS)
	$(if $(PEERS),benches/peers/build target/release/hosts $(PEERS))
	target/release/raftwright-bench $(foreach system,$(BINDINGS:%=raftwright-%*) $(PEERS),--driver target/release/hosts/bench-$(system)) $(BENCH)
	target/release/raftwright-bench clients
	scripts/with-rocksdb scripts/build-hosts release features $(BINDINGS)
	target/release/raftwright-bench features $(BINDINGS:%=target/release/hosts/features-%)
	$(if $(filter python,$(BINDINGS)),PYTHONPATH=$$(bindings/python/stage release) python3 -B benches/python/stalls.py)

SOAK_SEED ?= 1
SOAK_SECONDS ?= 600
soak: build test-upgrade
	scripts/plant-bugs
	target/release/raftwright-sim --from-seed $(SOAK_SEED) --seconds $(SOAK_SECONDS)
	scripts/fuzz --seconds $(SOAK_SECONDS)
	tests/faults/test target/release/raftwright --seed $(SOAK_SEED) --seconds $(SOAK_SECONDS)
