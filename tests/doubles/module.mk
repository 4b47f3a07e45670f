# The stand-ins for NVIDIA's libraries and for bad storage. None is installed.

DOUBLES := $(BUILD)/tests/doubles
DOUBLE_LDFLAGS = -shared -Wl,-soname,$(@F),-Bsymbolic,-z,nodelete \
	-Wl,--version-script=tests/doubles/exports.map

$(DOUBLES)/libcuda.so.1: $(BASE_LIBRARY) tests/doubles/exports.map \
		$(call objects,tests/doubles/cuda/*.c tests/doubles/claims.c tests/doubles/fault.c)
	@mkdir -p $(@D)
	$(LINK) $(BASE_LIBRARY) $(DOUBLE_LDFLAGS)

$(DOUBLES)/gpu-claims: $(call objects,tests/doubles/gpu-claims.c tests/doubles/claims.c)
	@mkdir -p $(@D)
	$(LINK)

test-programs: $(DOUBLES)/libcuda.so.1 $(DOUBLES)/gpu-claims
