/*
 * Recognises a run: quick requests that one thread makes one after another, as when it walks and
 * reads small files. Waking a thread costs more than serving such a request, so one thread serves
 * the whole run and stays awake between its requests. The caller serializes all calls.
 */
#ifndef GDSFS_FS_PACE_H
#define GDSFS_FS_PACE_H

#include "engine/base/util.h"

/* A run has ended, or is stuck, when no request has begun or ended for this long. */
#define PACE_STALL_NS NS_PER_MS

struct pace {
	uint32_t caller;	/* the thread of the latest request that named one */
	unsigned int streak;	/* its quick requests in a row */
	unsigned int transfers; /* reads and writes in a row */
	uint64_t active_ns;	/* when a request last began or ended */
};

/* Returns whether the request has come soon after the last. `caller` is 0 if it is unknown. */
bool pace_begin(struct pace *pace, uint32_t opcode, uint32_t caller, uint64_t now);
void pace_end(struct pace *pace, uint64_t begun_ns, uint64_t now);
bool pace_in_run(const struct pace *pace, uint64_t now);

#endif
