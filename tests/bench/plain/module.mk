BENCH_PROGRAMS += $(BENCH_BUILD)/plain

# Vectorised, so that checking the bytes hides less of the differences.
$(call objects,tests/bench/plain/*.c): ALL_CFLAGS += -O3

$(BENCH_BUILD)/plain: $(call objects,tests/bench/plain/*.c) $(BASE_LIBRARY)
	@mkdir -p $(@D)
	$(LINK)
