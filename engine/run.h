/* A job while it runs, and what a route does for it. */
#ifndef GDSFS_ENGINE_RUN_H
#define GDSFS_ENGINE_RUN_H

#include "engine/lane.h"
#include "engine/staging.h"

/* Only the job's thread uses it, but for the fields that are set before the first chunk. */
struct run {
	struct engine *engine;
	struct device *device;
	struct job *job;
	struct lane *lane;
	CUstream stream; /* the lane's, or the device's */
	uint64_t started_ns;
	uint64_t total; /* bytes in the job */
	struct planner planner;

	bool serial; /* one chunk at a time, in order */
	bool grows;  /* it is a write that makes a file longer */
	bool use_dma;
	bool redo; /* the dma route failed: start again without it */
	enum gdsfs_reason dma_failure;
	bool begun;
	unsigned int in_flight;
	unsigned int slots_held;
	SLIST_HEAD(, slot) shared_slots; /* guarded by the lane's lock, as are their parts */
	unsigned int spare_parts;	 /* of those, that no chunk has been promised */
	unsigned int ring_reads;
	unsigned int quick_chunks; /* of those in flight, the staged ones that are cached */
	struct copies {
		struct chunk_queue ready;
		uint64_t ready_bytes;
		struct chunk_queue submitted; /* in the stream's order */
		unsigned int submissions;
		unsigned int chunks; /* of both queues, as are `bytes` */
		uint64_t bytes;
	} copies;
	struct stage_clock {
		unsigned int chunks;
		uint64_t since_ns;
	} clocks[STAGE_COUNT];

	/* The file that the pinned route looked at last. */
	const struct engine_file *identified;
	struct stat identity;
};

/* A job of up to this size never waits for a turn. */
#define SMALL_JOB (8 * MIB)
/* From this many on, the jobs' own threads are load enough for the CPUs. */
#define MANY_JOBS 4

static inline bool takes_turns(const struct run *run)
{
	return run->total > SMALL_JOB;
}

struct route {
	enum gdsfs_route id;
	bool stages; /* its chunks pass through a slot, which is theirs or promised before `fill` */
	bool copies; /* between the buffer and that slot or the page cache */
	/* How many chunks the job may have in flight. */
	unsigned int (*depth)(const struct run *run);
	/* Adds pieces to an empty chunk. Only the pinned route may add none. */
	void (*fill)(struct run *run, struct chunk *chunk);
	/* Starts the file I/O, which sets each piece's `done` and `error`. NULL if there is none.
	 */
	void (*start)(struct run *run, struct chunk *chunk);
};

static inline bool is_quick(const struct route *route, bool waits)
{
	return route->id == GDSFS_ROUTE_STAGED && !waits;
}

extern const struct route route_dma, route_pinned, route_direct;
/* The staged route, by way of a slot, or straight to and from host memory. */
extern const struct route route_staged, route_staged_host;

/* choose.c: the route of the planner's next piece, leaving the pinned one aside. */
const struct route *choose_route(struct run *run);
/* Whether the next piece waits on storage. */
bool next_is_uncached(const struct run *run);
/* The size at which the job makes about `ways` chunks. */
uint64_t chunk_capacity(const struct run *run, uint64_t ways, uint64_t most);
/* NULL for the job's only chunk, which is quicker on the job's own thread; else `pool`. */
struct thread_pool *pool_unless_alone(struct run *run, struct thread_pool *pool);

/* space.c: returns 0, -EAGAIN if the job must first finish with a slot that it has, or an error. */
int space_give(struct run *run, struct chunk *chunk);
/* The thread that reads a chunk calls this before it uses `slot` or `bytes`. */
void space_pick(struct chunk *chunk);
void space_take_back(struct run *run, const struct chunk *chunk);

/* copy.c */
void copy_choose_stream(struct run *run);
/* Starts moving the chunk's bytes between the buffer and its slot or mapping. */
void copy_start(struct run *run, struct chunk *chunk);
/* These move chunks whose copies have ended to `finished`; with `wait`, one of those submitted. */
void copy_submit(struct run *run, struct chunk_queue *finished);
void copy_collect(struct run *run, bool wait, struct chunk_queue *finished);

/* routes/direct.c: moves chunks whose ring reads have all ended to `finished`. */
void direct_collect(struct run *run, struct chunk_queue *finished);

/* write.c */
void write_prepare(struct run *run);
/* Whether the next chunk must wait for all before it. */
bool write_must_drain(struct run *run);
void write_finish(struct job *job);

/* routes/pinned.c */
bool pinned_has_next(struct run *run);
const char *pinned_source(const struct piece *piece);
void pinned_release(struct run *run, struct chunk *chunk);
/* Offers the pieces of a staged chunk for pinning. */
void pinned_offer(struct run *run, const struct chunk *chunk);

/* routes/dma.c: why the dma route cannot serve this file in this job, if it cannot. */
enum gdsfs_reason dma_refusal(struct run *run, struct engine_file *file);
/* The bytes that the dma route leaves to the others before it takes the next piece. */
uint64_t dma_edge(const struct run *run);
/* Has the job redone if the chunk failed. Returns the route under which its bytes count. */
enum gdsfs_route dma_settle(struct run *run, const struct chunk *chunk);

#endif
