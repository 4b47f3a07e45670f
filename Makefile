# Builds gdsfs into $(BUILD), laid out as it is installed. Each folder's module.mk has its rules.

BUILD ?= build
DEPS ?= .deps
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config
CUDA_HOME ?= /usr/local/cuda

WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Wvla \
	$(if $(WERROR),-Werror)
SANITIZERS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer)
ALL_CPPFLAGS = -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -I. -Ifs/include -Iclient/lib/include \
	-isystem $(DEPS)/include -isystem $(CUDA_HOME)/include $(CPPFLAGS)
ALL_CFLAGS = -std=gnu17 -pthread -fPIC $(WARNINGS) $(SANITIZERS) $(CFLAGS)
LINK = $(CC) $(ALL_CFLAGS) $(LDFLAGS) -o $@ $(filter %.o %.a,$^)

FUSE_CFLAGS := $(shell $(PKG_CONFIG) --cflags fuse3 2>/dev/null)
FUSE_LIBS := $(shell $(PKG_CONFIG) --libs fuse3 2>/dev/null)

# $(call objects,PATTERNS): the objects of the sources that match.
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(sort $(wildcard $(1))))

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.SECONDEXPANSION:
$(V).SILENT:
.PHONY: all clean FORCE

include engine/module.mk
-include $(wildcard fs/module.mk client/lib/module.mk)
-include $(filter-out client/lib/%,$(wildcard client/*/module.mk))
-include $(wildcard mount-helpers/module.mk tests/module.mk)

# An object remembers how it was made, and is made again when that changes.
settings = $(strip $(CC) $(LDFLAGS) -- $(ALL_CPPFLAGS) $(ALL_CFLAGS))
differ = $(subst $(1),,$(2))$(subst $(2),,$(1))

$(BUILD)/obj/%.o: %.c $$(if $$(call differ,$$(settings),$$(strip $$(file <$$@.settings))),FORCE)
	@mkdir -p $(@D)
	@$(if $(V),,echo 'CC $<')
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<
	@printf '%s\n' '$(subst ','\'',$(settings))' >$@.settings

$(BUILD)/obj/%.a:
	rm -f $@
	$(AR) rcs $@ $^

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
