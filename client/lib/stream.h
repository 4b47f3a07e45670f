/* Stream-ordered transfers. Their callbacks run on the driver's thread, and never call CUDA. */
#ifndef GDSFS_LIB_STREAM_H
#define GDSFS_LIB_STREAM_H

#include "client/lib/part.h"

struct streams {
	/* Its own, so that a callback never waits for a thread that may be waiting for the driver.
	 */
	struct engine *engine;
	struct thread_pool *movers; /* do one step's file I/O while the last step's copy runs */

	/* Guarded by the state's lock. */
	uint64_t pending;
	SLIST_HEAD(, operation) captured;
	SLIST_HEAD(, relay) relays;
};

struct operation {
	struct state *state;
	struct gdsfs_io io;
	bool write;
	uint32_t flags;
	struct gdsfs_stream_hooks hooks;
	struct memory memory;
	struct registration *registration; /* set if the mount moves it */
	uint64_t reasons;
	SLIST_ENTRY(operation) link;
};

/* What an operation does each time that its stream reaches it. */
struct execution {
	const struct operation *operation;
	struct gdsfs_io io; /* as the start hook left it */
	struct outcome outcome;
	uint64_t started_ns;
};

void execution_start(struct execution *execution, const struct operation *operation);
/* Moves `io` between the file and host memory, and adds it to the execution's outcome. */
void execution_move_on_host(struct execution *execution, struct gdsfs_io *io, uint32_t flags);
void execution_finish(struct execution *execution);
void operation_release(struct operation *operation);

/* Waits for the operations that are still queued. */
void streams_destroy(struct state *state);

/*
 * relay.c: queues a transfer of GPU memory that this process does itself. The context must be
 * current. If it returns 0, the operation is the stream's.
 */
int relay_enqueue(struct operation *operation, CUstream stream);
void relays_destroy(struct streams *streams);

#endif
