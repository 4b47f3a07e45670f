/* Chooses the route and the size of a job's next chunk. */
#include "engine/run.h"

/* Below this, a write is quicker into the page cache than to storage and back. */
#define DIRECT_WRITE_MIN (1 * MIB)

bool next_is_uncached(const struct run *run)
{
	return run->job->write || !residency_is_cached(&run->job->residency, run->planner.position);
}

static bool should_bypass_cache(const struct run *run, const struct range *range)
{
	const struct job *job = run->job;

	if (job->write)
		return range->length >= DIRECT_WRITE_MIN && !job->append && !range->file->append;
	return next_is_uncached(run) && !job->residency.keep_cached;
}

static bool takes_dma(struct run *run, struct range *range)
{
	enum gdsfs_reason refusal = dma_refusal(run, range->file);

	outcome_note(&run->job->outcome, refusal);
	return refusal == GDSFS_REASON_NONE;
}

const struct route *choose_route(struct run *run)
{
	const struct route *staged = run->device->context ? &route_staged : &route_staged_host;
	struct range *range = planner_peek(&run->planner);
	bool bypass = should_bypass_cache(run, range);

	if (run->use_dma && (bypass || run->job->dma == DMA_OR_FAIL) && takes_dma(run, range))
		return &route_dma;
	if (!bypass || !run->engine->tuning.direct_io)
		return staged;
	if (engine_file_direct(range->file, run->job->write) >= 0)
		return &route_direct;
	outcome_note(&run->job->outcome, GDSFS_REASON_NO_DIRECT_IO);
	return staged;
}

uint64_t chunk_capacity(const struct run *run, uint64_t ways, uint64_t most)
{
	if (run->serial)
		return run->engine->tuning.chunk_size;
	most = min_u64(most, run->engine->tuning.chunk_size);
	return clamp_u64(align_up(run->total / ways, CUT_UNIT), CHUNK_SIZE_MIN, most);
}

struct thread_pool *pool_unless_alone(struct run *run, struct thread_pool *pool)
{
	return run->in_flight == 1 && (run->serial || !planner_peek(&run->planner)) ? NULL : pool;
}
