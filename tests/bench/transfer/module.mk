# The probe that times gdsfs and its peers, and the peers that come from PyPI.

KVIKIO := $(BENCH_SITE)/libkvikio
NVIDIA_CUFILE := $(BENCH_SITE)/nvidia/cu13/lib/libcufile.so.0

BENCH_PROGRAMS += $(BENCH_BUILD)/probe
BENCH_PEERS += $(BENCH_BUILD)/kvikio_shim.so $(NVIDIA_CUFILE)

$(BENCH_BUILD)/probe: $(call objects,tests/bench/transfer/*.c) $(BENCH_HELPERS) \
		$(BUILD)/lib/libgdsfs.so
	@mkdir -p $(@D)
	$(LINK) -L$(BUILD)/lib -lgdsfs -Wl,-rpath,'$$ORIGIN/../../lib' $(JSON_LIBS) -ldl

test-programs: $(BENCH_BUILD)/probe $(BENCH_BUILD)/generate

$(KVIKIO)/VERSION:
	$(BENCH_PIP) libkvikio-cu13==26.10.0 'rapids-logger==0.3.*'

# The release that comes with CUDA 13.0 and with PyTorch 2.11.
$(NVIDIA_CUFILE):
	$(BENCH_PIP) 'nvidia-cufile==1.15.*'

$(BENCH_BUILD)/kvikio_shim.so: tests/bench/transfer/kvikio_shim.cpp \
		tests/bench/transfer/kvikio_shim.h $(KVIKIO)/VERSION
	@mkdir -p $(@D)
	$(CXX) -std=c++20 -O2 -fPIC -shared $(ALL_CPPFLAGS) \
		-DKVIKIO_CUFILE_FOUND -DKVIKIO_CUFILE_VERSION_API_FOUND \
		-isystem $(KVIKIO)/include -isystem $(BENCH_SITE)/rapids_logger/include \
		-o $@ $< -L$(KVIKIO)/lib64 -lkvikio
