# The benchmarks. A folder's own module.mk adds its programs to BENCH_PROGRAMS, and to BENCH_PEERS
# the targets that fetch or build its peers, which may fail.

BENCH_BUILD := $(BUILD)/tests/bench
BENCH_SITE ?= $(DEPS)/peers
BENCH_PIP = PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --no-deps --upgrade \
	--only-binary :all: --target $(BENCH_SITE)
BENCH_HELPERS := $(call objects,tests/bench/parallel.c) $(BASE_LIBRARY)
BENCH_PROGRAMS := $(BENCH_BUILD)/generate
BENCH_PEERS :=

$(BENCH_BUILD)/generate: $(call objects,tests/bench/generate.c) $(BENCH_HELPERS)
	@mkdir -p $(@D)
	$(LINK)

include $(wildcard tests/bench/*/module.mk)

.PHONY: bench bench-programs bench-peers

bench-programs: $(BENCH_PROGRAMS)

bench-peers: $(BENCH_PEERS)

# BENCH_FLAGS goes to tests/bench/run, whose --help lists the choices.
bench:
	$(SETUP) install build mount bench
	$(MAKE) all bench-programs
	$(if $(filter --no-peers,$(BENCH_FLAGS)),,-$(MAKE) --keep-going bench-peers)
	tests/bench/run --build $(BUILD) --site $(BENCH_SITE) $(BENCH_FLAGS)
