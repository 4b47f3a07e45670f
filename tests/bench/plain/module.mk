BENCH_PROGRAMS += $(BENCH_BUILD)/plain

$(BENCH_BUILD)/plain: $(call objects,tests/bench/plain/*.c) $(BASE_LIBRARY)
	@mkdir -p $(@D)
	$(LINK)
