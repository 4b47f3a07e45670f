/* What all routes share: the choice among them, and their chunks' memory and threads. */
#include "engine/route.h"

/* Below this, a write is quicker into the page cache than to storage and back. */
#define DIRECT_WRITE_MIN (1 * MIB)

const struct route *route_choose(struct pipeline *pipeline)
{
	const struct route *const *route = routes;

	if (!planner_peek(&pipeline->planner))
		return NULL;
	while (!(*route)->accepts(pipeline))
		route++;
	return *route;
}

bool next_is_uncached(struct pipeline *pipeline)
{
	const struct residency *residency = &pipeline->job->residency;
	uint64_t position = pipeline->planner.position;

	if (position >= pipeline->stretch_end) {
		pipeline->stretch_is_cached =
			!pipeline->job->write && residency_is_cached(residency, position);
		pipeline->stretch_end = residency_cell_end(residency, position);
	}
	return !pipeline->stretch_is_cached;
}

bool next_bypasses_cache(struct pipeline *pipeline)
{
	const struct range *range = pipeline->planner.range;
	const struct job *job = pipeline->job;

	if (job->write)
		return range->length >= DIRECT_WRITE_MIN && !job->append && !range->file->append;
	return next_is_uncached(pipeline) && !job->residency.keep_cached && !range->name;
}

uint64_t chunk_capacity(const struct pipeline *pipeline, uint64_t ways, uint64_t most)
{
	uint64_t chunk_size = pipeline->engine->tuning.chunk_size;

	if (pipeline->serial)
		return chunk_size;
	return power_of_two_above(
		clamp_u64(pipeline->total / ways, CHUNK_SIZE_MIN, min_u64(most, chunk_size)));
}

int chunk_claim(struct chunk *chunk, unsigned int weight, uint64_t size)
{
	struct pipeline *pipeline = chunk->pipeline;
	struct claim claim = {
		.weight = weight,
		.staging = size ? pipeline->device->staging : NULL,
		.size = size,
		/* An append is atomic only if it is one chunk. */
		.least = pipeline->serial ? size : min_u64(size, CHUNK_SIZE_MIN),
	};
	int error = share_try_claim(pipeline->share, &claim);

	if (error && !pipeline->in_flight) {
		uint64_t asked_ns = now_ns();

		error = share_await_claim(pipeline->share, &claim,
					  pipeline->begun ? pipeline->job->stop : NULL);
		pipeline->job->outcome.queued_ns += now_ns() - asked_ns;
	}
	if (!error)
		chunk->claim = claim;
	return error;
}

static void note_writer(const struct chunk *chunk)
{
	if (chunk->claim.slot.bytes)
		*slot_writer(&chunk->claim.slot) =
			chunk->waits ? TAKER_ANY : chunk->work.queued.taker;
}

struct slot chunk_detach_slot(struct chunk *chunk)
{
	struct slot slot = chunk->claim.slot;

	note_writer(chunk);
	chunk->claim.slot.bytes = NULL;
	return slot;
}

void chunk_release(struct chunk *chunk)
{
	note_writer(chunk);
	if (chunk->claim.weight || chunk->claim.staging)
		share_release(chunk->pipeline->share, &chunk->claim);
}

void chunk_start_work(struct chunk *chunk, enum runner runner, void (*run)(struct work *work))
{
	struct pipeline *pipeline = chunk->pipeline;

	if (pipeline->in_flight == 1 && (pipeline->serial || !planner_peek(&pipeline->planner)))
		runner = RUN_HERE;
	chunk->work.queued.taker =
		chunk->claim.slot.bytes ? *slot_writer(&chunk->claim.slot) : TAKER_ANY;
	chunk->work.run = run;
	share_start(pipeline->share, &chunk->work, runner, chunk->plan.used);
}
