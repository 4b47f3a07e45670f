/*
 * The staged route, shifted for a caller that walks a file: a read begins by sending what the last
 * one has staged, and ends by staging for the next. So the link need not wait for a job's first
 * chunks, nor the threads for its last copies.
 */
#include "engine/copy.h"
#include "engine/routes/routes.h"

/* Two cached chunks each. It covers the time from the start of a read until they are all done. */
#define LEAD_PER_THREAD (1 * MIB)
#define STAGING_SHARE 8

/* The planner gets the job's one range, and after it one that has no place in the buffer. */
static int ahead_admit(struct pipeline *pipeline)
{
	const struct tuning *tuning = &pipeline->engine->tuning;
	struct device *device = pipeline->device;
	const struct job *job = pipeline->job;
	uint64_t lead = min_u64((tuning->threads + 1) * LEAD_PER_THREAD,
				tuning->staging_size / STAGING_SHARE);

	if (!job->stages_ahead || job->count != 1 || job->dma != DMA_NEVER || !device->context ||
	    !ahead_take(&device->ahead, device->staging, job->ranges))
		return 0;
	/* Storage is slower than the link anyway, and other jobs fill the gaps of this one. */
	if (job->residency.total || pipeline->serial || share_has_company(pipeline->share))
		lead = 0;
	pipeline->ahead = &device->ahead;
	pipeline->shifted[0] = job->ranges[0];
	pipeline->shifted[1] = ahead_plan(pipeline->ahead, job->ranges, lead);
	pipeline->total = planner_start(&pipeline->planner, pipeline->shifted, 2);
	return 0;
}

static void ahead_finish(struct pipeline *pipeline)
{
	if (!pipeline->ahead)
		return;
	pipeline->job->ranges[0] = pipeline->shifted[0];
	pipeline->total = pipeline->shifted[0].length;
	ahead_put(pipeline->ahead, pipeline->device->staging, pipeline->shifted);
}

static bool is_for_next_read(const struct pipeline *pipeline, const struct range *range)
{
	return range == &pipeline->shifted[1];
}

static uint64_t next_offset(const struct planner *planner)
{
	return planner->range->file_offset + planner->offset;
}

static bool ahead_accepts(struct pipeline *pipeline)
{
	return pipeline->ahead && (is_for_next_read(pipeline, pipeline->planner.range) ||
				   ahead_find(pipeline->ahead, next_offset(&pipeline->planner)));
}

static const struct step send_steps[] = {{STAGE_COPY, copy_begin}, {0}};

static int ahead_start(struct pipeline *pipeline, struct chunk *chunk)
{
	struct planner *planner = &pipeline->planner;
	struct staged_block *block;

	if (is_for_next_read(pipeline, planner->range))
		return staged_start_unsent(pipeline, chunk);
	chunk->step = send_steps;
	while (chunk->plan.count < CHUNK_PIECES && planner->offset < planner->range->bytes &&
	       (block = ahead_find(pipeline->ahead, next_offset(planner)))) {
		uint64_t staged = block->pages.offset + block->pages.length - next_offset(planner);
		struct piece *piece =
			planner_add_exact(planner, &chunk->plan,
					  min_u64(staged, planner->range->bytes - planner->offset));

		piece->pages = &block->pages;
		piece->done = piece->length;
	}
	return 0;
}

/* Bytes count when they are sent, and a failure to read them is left to that read to find. */
static void ahead_retire(struct pipeline *pipeline, struct chunk *chunk)
{
	const struct piece *piece = chunk->plan.pieces;

	if (!is_for_next_read(pipeline, piece->range)) {
		ahead_drop_before(pipeline->ahead, pipeline->device->staging,
				  piece_file_offset(piece) + chunk->plan.used);
		return;
	}
	ahead_keep(pipeline->ahead, pipeline->device->staging, chunk_detach_slot(chunk),
		   piece_file_offset(piece), piece->done);
	chunk->plan.count = 0;
}

const struct route route_ahead = {
	.id = GDSFS_ROUTE_STAGED,
	.admit = ahead_admit,
	.accepts = ahead_accepts,
	.start = ahead_start,
	.retire = ahead_retire,
	.finish = ahead_finish,
};
