# gdsfsd: the filesystem, its settings and statistics, and the transfer service.

DAEMON := $(BUILD)/libexec/gdsfs/gdsfsd
DAEMON_LIBRARY := $(BUILD)/obj/daemon.a

$(BUILD)/obj/fs/%.o: ALL_CPPFLAGS += $(FUSE_CFLAGS)

$(DAEMON_LIBRARY): $(filter-out %/fs/main.o,$(call objects,fs/*.c fs/*/*.c))

DAEMON_PARTS := $(call objects,fs/main.c) $(DAEMON_LIBRARY) $(BASE_LIBRARY)
DAEMON_LIBS = $(FUSE_LIBS) $(JSON_LIBS) -lconfig -lm

$(DAEMON): $(DAEMON_PARTS)
	@mkdir -p $(@D)
	$(LINK) $(DAEMON_LIBS)

all: $(DAEMON)
