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

# $(call objects,PATTERNS): the objects of the sources that match.
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(sort $(wildcard $(1))))

.DEFAULT_GOAL := all
.DELETE_ON_ERROR:
.PHONY: all clean

include engine/module.mk
-include $(wildcard fs/module.mk client/*/module.mk mount-helpers/module.mk tests/module.mk)

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

$(BUILD)/obj/%.a:
	rm -f $@
	$(AR) rcs $@ $^

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
