# The C examples, built for the tests that run them.

EXAMPLES := $(addprefix $(BUILD)/tests/example-,ioctl-cat load)

$(BUILD)/tests/example-load: $(LIBRARY)

$(EXAMPLES): $(BUILD)/tests/example-%: $(BUILD)/obj/client/examples/%.o
	@mkdir -p $(@D)
	$(LINK) $(filter %.so,$^) -Wl,-rpath,'$$ORIGIN/../lib'

test-programs: $(EXAMPLES)
