/* What one job needs to itself while it runs: a stream, a ring, a wake-up and its chunks. */
#ifndef GDSFS_ENGINE_LANE_H
#define GDSFS_ENGINE_LANE_H

#include "engine/device.h"
#include "engine/plan.h"
#include "engine/staging.h"

/* Threads for I/O that waits on storage, and so the chunks of it that one job keeps in flight. */
#define WAITING_THREADS 32
/* The chunks of O_DIRECT I/O that one job keeps in storage. Each has a slot to itself. */
#define DIRECT_CHUNKS 16

/*
 * By default it is 1 MiB, with which what is in flight stays in the CPU's cache until the GPU takes
 * it: 39 GB/s against 30 with 4 MiB, on a 16-core Xeon with an H100.
 */
static inline uint64_t cached_chunk_size(const struct tuning *tuning)
{
	return max_u64(align_down(tuning->chunk_size / SLOT_PARTS, CUT_UNIT), CHUNK_SIZE_MIN);
}

/* Each thread has one chunk in hand. The rest are on the link, or gather for the next call. */
static inline unsigned int cached_chunks_in_flight(const struct tuning *tuning)
{
	return 4 * (unsigned int)tuning->threads;
}

/* The pieces that travel together. The job's thread owns it, except while a task runs on it. */
struct chunk {
	struct run *run;
	const struct route *route;
	struct slot *slot;	/* NULL if the bytes need no staging */
	char *bytes;		/* in the slot */
	struct slot_part *part; /* of a shared slot, once that is picked */
	bool shares_slot;
	enum stage {
		STAGE_STORAGE,
		STAGE_COPY,
		STAGE_COUNT
	} stage;
	void (*work)(struct chunk *chunk); /* of its task */
	struct task task;
	bool waits;		      /* on storage, as far as was known */
	unsigned int ring_reads;      /* in flight */
	CUevent copied;		      /* the one of the next two that was recorded last */
	CUevent events[2];	      /* to poll, and to block on; made at first use */
	struct chunk *last_submitted; /* with it; that one's event stands for them all */
	STAILQ_ENTRY(chunk) link;
	struct plan plan;
};

STAILQ_HEAD(chunk_queue, chunk);

struct lane {
	CUstream stream;
	struct io_uring *ring; /* made at first use */
	int wake_fd;	       /* likewise: an eventfd, for tasks and the ring */
	struct chunk_queue spare;
	SLIST_ENTRY(lane) link;

	atomic_bool has_finished;    /* lets a job that polls stay off the lock */
	pthread_mutex_t lock;	     /* guards all that follows */
	struct chunk_queue finished; /* by tasks */
	bool sleeping;
};

/* These need the device's context to be current; `has_context` is false if it is gone. */
int lane_take(struct device *device, struct lane **lane);
void lane_put(struct device *device, struct lane *lane);
void lane_destroy(struct lane *lane, bool has_context);

/* Returns an empty chunk, or NULL without memory. */
struct chunk *lane_new_chunk(struct lane *lane);
void lane_recycle(struct lane *lane, struct chunk *chunk);

int lane_open_wake_fd(struct lane *lane);
/* Runs `work` on a pool's thread, or on this one if `pool` is NULL or has none to give. */
void lane_start_task(struct lane *lane, struct chunk *chunk, struct thread_pool *pool,
		     void (*work)(struct chunk *chunk));
/* Moves the chunks whose task has ended to the end of `finished`. */
void lane_collect(struct lane *lane, struct chunk_queue *finished);
/* Sleeps until a task or a ring read ends, or for `timeout_ns` at most. */
void lane_sleep(struct lane *lane, uint64_t timeout_ns);

#endif
