/* A bounded pool of staging slots, which the jobs that use it share evenly. */
#ifndef GDSFS_ENGINE_STAGING_H
#define GDSFS_ENGINE_STAGING_H

#include "engine/base/tuning.h"

#include <stdatomic.h>
#include <sys/queue.h>

#define ANY_NUMA_NODE (-1)
#define SLOT_PARTS 4

struct slot {
	char *bytes; /* aligned to a huge page */
	uint64_t size;
	enum {
		SLOT_NEW,
		SLOT_PINNED,
		SLOT_REFUSED
	} state;
	struct slot_part {
		bool busy;
		int cpu; /* that wrote it last */
		uint64_t used_ns;
	} parts[SLOT_PARTS]; /* for cached chunks */
	SLIST_ENTRY(slot) link;
};

/* Returns NULL without memory. */
struct slot *slot_create(uint64_t size, int numa_node);
/* These two need a current context; `unpin` is false if that is gone. slot_destroy takes NULL. */
bool slot_pin(struct slot *slot);
void slot_destroy(struct slot *slot, bool unpin);

struct staging;

/* Slots are made as they are needed. */
struct staging *staging_create(const struct tuning *tuning, int numa_node);
void staging_destroy(struct staging *staging, bool unpin);
uint64_t staging_bytes(struct staging *staging);
/* Makes and pins slots until there are `count`. It needs a current context. */
void staging_warm(struct staging *staging, unsigned int count);

bool staging_is_awaited(struct staging *staging);
/* For a job that holds `held` slots. NULL if none is free, another waits, or it has its share. */
struct slot *staging_try(struct staging *staging, unsigned int held);
/* For a job that holds none: waits its turn. Returns 0, -ENOMEM, or *stop if that is set. */
int staging_wait(struct staging *staging, const atomic_int *stop, struct slot **slot);
/* `held` is what the job still holds. */
void staging_put(struct staging *staging, struct slot *slot, unsigned int held);

#endif
