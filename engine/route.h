/* What a route does for the pipeline, and the state of the running job that both work on. */
#ifndef GDSFS_ENGINE_ROUTE_H
#define GDSFS_ENGINE_ROUTE_H

#include "engine/chunk.h"
#include "engine/device.h"

/* Only the job's thread uses it, but for the fields that are set before the first chunk. */
struct pipeline {
	struct engine *engine;
	struct device *device;
	struct job *job;
	struct job_resources *resources;
	struct share *share;
	CUstream stream;
	uint64_t started_ns;
	uint64_t total; /* bytes in the job */
	struct planner planner;

	bool serial; /* one chunk at a time, in order */
	bool grows;  /* it is a write that makes a file longer */
	bool redo;   /* set by a route that has failed and will accept no more: start again */
	bool begun;
	unsigned int in_flight;
	struct chunk_queue finished; /* with a step */
	int poll_fd;		     /* -1, or readable when a route has something to collect */
	struct stage_clock {
		unsigned int chunks;
		uint64_t since_ns;
	} clocks[STAGE_COUNT];
	struct copies {
		struct chunk_queue ready; /* by position */
		uint64_t ready_bytes;
		struct chunk_queue submitted; /* in the stream's order */
		unsigned int submissions;
		unsigned int chunks; /* of both queues, as are `bytes` */
		uint64_t bytes;
	} copies;
	/* Up to this position, the job is as cached as its next piece. */
	uint64_t stretch_end;
	bool stretch_is_cached;

	/* The routes' own. */
	unsigned int ring_reads;
	enum gdsfs_reason dma_failure;
	atomic_bool dma_bounced;	      /* set by the threads */
	const struct engine_file *identified; /* that the pinned route looked at last */
	struct stat identity;
	struct ahead *ahead;	 /* the device's, while this job has it */
	struct range shifted[2]; /* planned in place of the job's range, if so */
};

/* Each call is made on the job's thread. Only `accepts` and `start` are required. */
struct route {
	enum gdsfs_route id;
	/* Before any byte moves. Returns 0, or the error that fails the whole job. */
	int (*admit)(struct pipeline *pipeline);
	/* Whether it takes the planner's next piece. */
	bool (*accepts)(struct pipeline *pipeline);
	/*
	 * Claims what an empty chunk needs, adds pieces to it and sets its steps. Returns 0, even
	 * if it added none after all; -EAGAIN until a chunk in flight has ended; or an error.
	 */
	int (*start)(struct pipeline *pipeline, struct chunk *chunk);
	/* Adds to pipeline->finished those chunks whose step ends by the route's own means. */
	void (*collect)(struct pipeline *pipeline);
	/* After the last step. It may change the chunk's `counts_as`. */
	void (*retire)(struct pipeline *pipeline, struct chunk *chunk);
	/* When the job's last chunk has been retired. */
	void (*finish)(struct pipeline *pipeline);
};

/* routes/table.c: from the best to the one that accepts everything, and then NULL. */
extern const struct route *const routes[];

/* What follows is for the pipeline and the routes alike. */

/* Once no more than this is left to start, the link has no time to make up for a gap. */
#define LAST_STRETCH (64 * MIB)

static inline bool is_in_last_stretch(const struct pipeline *pipeline)
{
	return pipeline->total - pipeline->planner.position <= LAST_STRETCH;
}

/* The first route that accepts the planner's next piece, or NULL if there is no piece. */
const struct route *route_choose(struct pipeline *pipeline);
/* Whether that piece waits on storage. */
bool next_is_uncached(struct pipeline *pipeline);
/* Whether it should go past the page cache. */
bool next_bypasses_cache(struct pipeline *pipeline);

/* The size at which a job that waits on storage makes about `ways` chunks: a power of two. */
uint64_t chunk_capacity(const struct pipeline *pipeline, uint64_t ways, uint64_t most);
/*
 * Claims `weight`, and a slot unless `size` is 0. The slot may be smaller, but not less than
 * CHUNK_SIZE_MIN. Returns as `start` does.
 */
int chunk_claim(struct chunk *chunk, unsigned int weight, uint64_t size);
/* The caller must give the slot back to the device's staging. It no longer counts as the job's. */
struct slot chunk_detach_slot(struct chunk *chunk);
void chunk_release(struct chunk *chunk);
/* Begins a step that `run` does on a thread: the job's own, if it has no other chunk. */
void chunk_start_work(struct chunk *chunk, enum runner runner, void (*run)(struct work *work));

#endif
