# What the C test programs share. Those that link CASES_MAIN are made of cases.

CASES_MAIN := $(call objects,tests/support/cases.c)
SUPPORT := $(filter-out $(CASES_MAIN),$(call objects,tests/support/*.c)) \
	$(call objects,tests/doubles/claims.c) $(BASE_LIBRARY)

$(BUILD)/tests/ioctl-cases: $(call objects,tests/transfer/*.c) $(CASES_MAIN) $(SUPPORT)
$(BUILD)/tests/driver-cases: $(call objects,tests/doubles/driver.c) $(CASES_MAIN) $(SUPPORT)
$(BUILD)/tests/transfer: $(call objects,tests/support/programs/transfer.c) $(SUPPORT)

SUPPORTED_PROGRAMS := $(addprefix $(BUILD)/tests/,ioctl-cases driver-cases transfer)

$(SUPPORTED_PROGRAMS):
	@mkdir -p $(@D)
	$(LINK) $(LDLIBS) -ldl

test-programs: $(SUPPORTED_PROGRAMS)
