# The cuFile test programs. They have no path to either library: `gdsfs run` supplies libcufile, and
# libcuda is the double or the real driver.

CUFILE_DECOYS := $(BUILD)/tests/cufile-decoy
CUFILE_TEST_LIBRARIES := $(CUFILE_FOLDER)/libcufile.so.0 $(BUILD)/tests/doubles/libcuda.so.1

# They name parameters as the library does, so as to build with a header that has no such names.
$(call objects,tests/cufile/*.c): WARNINGS += -Wno-enum-conversion

$(BUILD)/tests/cufile-test: $(call objects,tests/cufile/main.c tests/cufile/test_*.c)
$(BUILD)/tests/cufile-transcript: $(call objects,tests/cufile/transcript.c)

$(BUILD)/tests/cufile-test $(BUILD)/tests/cufile-transcript: \
		$(call objects,tests/cufile/support.c) $(CUFILE_TEST_LIBRARIES)
	$(LINK) $(CUFILE_TEST_LIBRARIES) -Wl,-rpath-link,$(BUILD)/lib

$(CUFILE_DECOYS)/libcufile.so.0: $(call objects,tests/cufile/decoy.c)
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,-soname,$(@F)
	ln -sf $(@F) $(@D)/libcufile.so

# An RPATH, unlike a RUNPATH, is searched before LD_LIBRARY_PATH.
$(BUILD)/tests/cufile-loader: $(call objects,tests/cufile/loader.c) $(CUFILE_DECOYS)/libcufile.so.0
	$(LINK) $(filter %.so.0,$^) -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/cufile-decoy' -ldl

test-programs: $(addprefix $(BUILD)/tests/cufile-,test transcript loader)
