# The library that `gdsfs run` preloads to serve copies from mapped files.

COPIES_LIBRARY := $(BUILD)/lib/gdsfs/libgdsfs-copies.so

$(COPIES_LIBRARY): $(call objects,client/copies/*.c) client/copies/exports.map \
		$(BASE_LIBRARY) $(BUILD)/lib/libgdsfs.so
	@mkdir -p $(@D)
	$(LINK) -shared -Wl,-soname,$(@F) -Wl,--version-script=$(filter %.map,$^) \
		-Wl,-z,nodelete -Wl,-rpath,'$$ORIGIN/..' $(filter %.so,$^) -ldl

# dlsym must end in a jump whatever CFLAGS says, and sanitizers call it before they are ready.
$(call objects,client/copies/*dlsym.c): ALL_CFLAGS += -O2 -foptimize-sibling-calls -fno-lto \
	-fno-sanitize=all

all: $(COPIES_LIBRARY)
