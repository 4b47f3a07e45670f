# The shared helpers, the engine, and the worker that hosts it.

BASE_LIBRARY := $(BUILD)/obj/base.a

$(BASE_LIBRARY): $(call objects,engine/base/*.c)

all: $(BASE_LIBRARY)
