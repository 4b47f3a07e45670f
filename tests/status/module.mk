# The client of the statistics' tests, and the stand-ins of their unit test.

$(BUILD)/tests/status-client: $(call objects,tests/status/client.c) $(BASE_LIBRARY)
	@mkdir -p $(@D)
	$(LINK)

test-programs: $(BUILD)/tests/status-client

$(BUILD)/tests/unit/stats: LDLIBS += -Wl,--wrap=tree_path,--wrap=tree_identity
