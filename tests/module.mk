# The unit tests, and the targets that run all tests. TESTS selects, as arguments of tests/run.
# A folder's module.mk makes its own programs prerequisites of test-programs.

.PHONY: test-programs test test-gpu

UNIT_OBJECTS := $(call objects,tests/unit/*.c)
UNIT_TESTS := $(UNIT_OBJECTS:$(BUILD)/obj/%.o=$(BUILD)/%)

$(UNIT_OBJECTS): ALL_CPPFLAGS += $(FUSE_CFLAGS)

$(UNIT_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(DAEMON_LIBRARY) $(ENGINE_LIBRARY) $(BASE_LIBRARY)
	@mkdir -p $(@D)
	$(LINK) -Wl,--as-needed $(LDLIBS) $(FUSE_LIBS) -lcmocka -luring -lconfig -ljson-c -ldl -lm

test-programs: all $(UNIT_TESTS)
	@mkdir -p $(BUILD)/tests

-include $(wildcard tests/*/module.mk)

# Python cannot load a library that was built with a sanitizer.
RUN_TESTS = BUILD=$(BUILD) DEPS=$(DEPS) tests/run $(if $(SANITIZE),--exclude tests/python)
NEEDS_PYTHON = $(if $(SANITIZE),,$(if $(filter tests/%,$(TESTS)),$(findstring python,$(TESTS)),python))

test:
	$(SETUP) install build mount test $(NEEDS_PYTHON)
	$(MAKE) $(PARALLEL) test-programs
	$(RUN_TESTS) $(TESTS)

test-gpu:
	$(SETUP) install build mount test
	$(MAKE) $(PARALLEL) test-programs
	$(RUN_TESTS) --gpu $(TESTS)
