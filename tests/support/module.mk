# What the C test programs share. Those that link CASES_MAIN are made of cases.

CASES_MAIN := $(call objects,tests/support/cases.c)
SUPPORT := $(filter-out $(CASES_MAIN),$(call objects,tests/support/*.c)) \
	$(call objects,tests/doubles/claims.c) $(BASE_LIBRARY)

$(BUILD)/tests/ioctl-cases: $(call objects,tests/transfer/*.c) $(CASES_MAIN) $(SUPPORT)
$(BUILD)/tests/driver-cases: $(call objects,tests/doubles/driver.c) $(CASES_MAIN) $(SUPPORT)
$(BUILD)/tests/transfer: $(call objects,tests/support/programs/transfer.c) $(SUPPORT)

$(BUILD)/tests/library-cases: $(call objects,tests/library/*.c) $(CASES_MAIN) $(SUPPORT) $(LIBRARY)
$(BUILD)/tests/soak: $(call objects,tests/soak/*.c) $(SUPPORT) $(LIBRARY)

SUPPORTED_PROGRAMS := $(addprefix $(BUILD)/tests/,ioctl-cases driver-cases transfer library-cases soak)

$(SUPPORTED_PROGRAMS):
	@mkdir -p $(@D)
	$(LINK) $(filter %.so,$^) -Wl,-rpath,'$$ORIGIN/../lib' -ldl

test-programs: $(SUPPORTED_PROGRAMS)
