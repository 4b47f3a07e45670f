# The programs that test mapped copies. They find libcuda by LD_LIBRARY_PATH.

COPIES_TESTS := $(addprefix $(BUILD)/tests/copies-,cases bystander plugin.so tracer.so)
COPIES_DRIVER := $(BUILD)/tests/doubles/libcuda.so.1

$(BUILD)/tests/copies-cases: $(call objects,tests/copies/*.c client/copies/verdict.c \
	client/copies/walk.c client/copies/crowding.c client/copies/loaders.c \
	tests/support/*.c tests/doubles/claims.c) \
	$(BASE_LIBRARY) $(COPIES_DRIVER)
$(BUILD)/tests/copies-bystander: $(call objects,tests/copies/programs/bystander.c)
$(BUILD)/tests/copies-plugin.so: $(call objects,tests/copies/programs/plugin.c) $(COPIES_DRIVER)
$(BUILD)/tests/copies-tracer.so: $(call objects,tests/copies/programs/tracer.c)

$(COPIES_TESTS):
	@mkdir -p $(@D)
	$(LINK) $(if $(filter %.so,$@),-shared) $(filter %.so.1,$^) -ldl

test-programs: $(COPIES_TESTS)
