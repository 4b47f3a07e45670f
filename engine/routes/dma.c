/* The dma route: threads hand the aligned middle of a range to libcufile, in parallel calls. */
#include "engine/dma/dma.h"
#include "engine/cuda/trace.h"
#include "engine/run.h"

#include <errno.h>

/* libcufile's own default for the largest direct I/O. */
#define DMA_CHUNK (16 * MIB)
#define DMA_CHUNKS 8

enum gdsfs_reason dma_refusal(struct run *run, struct engine_file *file)
{
	if (!run->device->context)
		return GDSFS_REASON_HOST_BUFFER;
	if (!run->engine->dma)
		return GDSFS_REASON_NOT_MOUNTED;
	if (run->job->write && (run->job->append || file->append))
		return GDSFS_REASON_DMA_UNSUITED;
	if (run->dma_failure != GDSFS_REASON_NONE)
		return run->dma_failure;
	return dma_admit(run->engine->dma, file, run->job->write);
}

/* Where the part of the range that this route takes begins and ends. It may be empty. */
static void find_middle(const struct range *range, uint64_t *start, uint64_t *end)
{
	uint64_t alignment = range->file->alignment;
	uint64_t head = align_up(range->file_offset, alignment) - range->file_offset;
	uint64_t tail = (range->file_offset + range->bytes) % alignment;

	/* Where there is room, an edge is made large enough not to wait for a time slice. */
	if (range->bytes >= CHUNK_SIZE_MIN) {
		head += head ? CUT_UNIT : 0;
		tail += tail ? CUT_UNIT : 0;
	}
	*start = min_u64(head, range->bytes);
	*end = max_u64(range->bytes - min_u64(tail, range->bytes), *start);
}

uint64_t dma_edge(const struct run *run)
{
	const struct range *range = run->planner.range;
	uint64_t offset = run->planner.offset, start, end;

	find_middle(range, &start, &end);
	if (offset >= end)
		return range->bytes - offset;
	if (offset < start)
		return start - offset;
	return 0;
}

static unsigned int dma_depth(const struct run *run)
{
	(void)run;
	return DMA_CHUNKS;
}

static void dma_fill(struct run *run, struct chunk *chunk)
{
	uint64_t start, end;

	find_middle(run->planner.range, &start, &end);
	/* The last bytes of a file that grows are written last, and apart. */
	if (run->grows && !run->serial && end - run->planner.offset > CUT_UNIT)
		end -= CUT_UNIT;
	planner_add_exact(&run->planner, &chunk->plan,
			  min_u64(end - run->planner.offset, DMA_CHUNK));
}

static void move_chunk(struct chunk *chunk)
{
	const struct run *run = chunk->run;
	struct piece *piece = chunk->plan.pieces;
	const struct range part = {
		.file = piece->range->file,
		.file_offset = piece_file_offset(piece),
		.address = piece_address(piece),
		.length = piece->length,
	};
	CUstreamCaptureMode saved;
	int error = device_enter(run->device, &saved);

	if (!error) {
		trace_begin("gdsfs dma");
		error = dma_move(run->engine->dma, &part, run->job->dma_buffer, run->job->write);
		trace_end();
		device_leave(run->device, saved);
	}
	run_record(piece, 1, error ? 0 : piece->length, error);
}

static void dma_start(struct run *run, struct chunk *chunk)
{
	lane_start_task(run->lane, chunk, pool_unless_alone(run, run->engine->waiters), move_chunk);
}

enum gdsfs_route dma_settle(struct run *run, const struct chunk *chunk)
{
	const struct piece *piece = chunk->plan.pieces;

	if (piece->error && run->dma_failure == GDSFS_REASON_NONE) {
		enum gdsfs_reason refusal = dma_refusal(run, piece->range->file);

		run->dma_failure =
			refusal == GDSFS_REASON_NONE ? GDSFS_REASON_DRIVER_ERROR : refusal;
		run->redo = true;
	}
	return dma_is_compat(run->engine->dma) ? GDSFS_ROUTE_DIRECT : GDSFS_ROUTE_DMA;
}

const struct route route_dma = {
	.id = GDSFS_ROUTE_DMA,
	.depth = dma_depth,
	.fill = dma_fill,
	.start = dma_start,
};
