/* A context, and the part of it that belongs to one process. */
#ifndef GDSFS_LIB_CONTEXT_H
#define GDSFS_LIB_CONTEXT_H

#include "client/lib/errors.h"
#include "client/lib/settings.h"
#include "engine/device.h"

#include <gdsfs/gdsfs.h>

/* An engine, for as long as the tuning stays as it was, and then until its last user is done. */
struct engine_lease {
	struct engine *engine;
	uint64_t tuning_changes;
	unsigned int users; /* guarded by the state's lock */
};

/*
 * A forked child leaves its parent's state as it found it, locks, threads and all, and makes its
 * own. No lock here is held across a CUDA call or a transfer.
 */
struct state {
	struct gdsfs_context *context;
	pid_t pid;
	struct state *parents; /* kept only so that it is not taken for a leak */
	struct history *history;
	uint64_t cache_budget;
	unsigned int ways;	     /* about as many parts of one batch run at the same time */
	struct thread_pool *helpers; /* run those parts */
	struct thread_pool *runners; /* run the batches of queues */

	pthread_mutex_t lock; /* guards all that follows */
	pthread_cond_t changed;
	struct engine_lease *lease;
	struct streams *streams;
	LIST_HEAD(, gdsfs_file) files;
	LIST_HEAD(, anchor) anchors;
	void *registrations; /* tsearch trees of struct interval */
	void *allocations;
	struct gdsfs_report totals;
	uint64_t in_process_requests, in_process_bytes;
	uint64_t registered_buffers;
};

struct gdsfs_context {
	struct settings settings;
	int log_fd;
	_Atomic(struct state *) state;
};

static inline uint64_t setting(const struct state *state, enum setting which)
{
	return state->context->settings.values[which];
}

/* This process's state, or NULL without memory. */
struct state *state_of(struct gdsfs_context *context);

/* Returns NULL without memory. Giving a lease back may call CUDA. */
struct engine_lease *lease_take(struct state *state);
void lease_put(struct state *state, struct engine_lease *lease);

#endif
