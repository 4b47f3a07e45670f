# Chooses the libfuse: the system's, or one that the set-up has fetched. The fetched one travels
# beside gdsfsd, so that an installation does not need the checkout.

BUNDLED_LIBFUSE := $(if $(filter system,$(LIBFUSE)),,$(wildcard $(DEPS)/libfuse/libfuse3.so.4))
BUNDLED_LIBFUSE_COPY := $(BUILD)/libexec/gdsfs/libfuse3.so.4

ifneq ($(BUNDLED_LIBFUSE),)
FUSE_CFLAGS := -isystem $(DEPS)/libfuse/include
# The second path is for the programs in a folder of $(BUILD)/tests.
FUSE_LIBS := -L$(DEPS)/libfuse -lfuse3 -Wl,-rpath,'$$ORIGIN:$$ORIGIN/../../libexec/gdsfs'

all $(BUILD)/libexec/gdsfs/gdsfsd: | $(BUNDLED_LIBFUSE_COPY)

$(BUNDLED_LIBFUSE_COPY): $(BUNDLED_LIBFUSE)
	install -D -m 644 $< $@
else
FUSE_CFLAGS := $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags fuse3 2>/dev/null))
FUSE_LIBS := $(shell $(PKG_CONFIG) --libs fuse3 2>/dev/null)
endif
