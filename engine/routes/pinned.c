/* The pinned route: the GPU's copy engine reads the page cache in place. */
#include "engine/pins/pins.h"
#include "engine/run.h"

/* Smaller pieces are quicker gathered in staging, and the driver may read them by CPU. */
#define PINNED_PIECE_MIN (32 * KIB)
/* Each takes 0.6 ms on the link, so the queue outlasts a late wake-up. */
#define PINNED_CHUNK (32 * MIB)
#define PINNED_CHUNKS 8

/* Returns the file's identity, or NULL if the pinned route has nothing to do with it. */
static const struct stat *identify(struct run *run, const struct engine_file *file, uint64_t length)
{
	if (!file->pinnable || !run->device->context || run->job->write ||
	    run->job->dma == DMA_OR_FAIL || length < PINNED_PIECE_MIN)
		return NULL;
	if (run->identified != file) {
		run->identified = NULL;
		if (fstat(file->fd, &run->identity) < 0)
			return NULL;
		run->identified = file;
		if (!pins_revalidate(run->engine->pins, file->fd, &run->identity))
			outcome_note(&run->job->outcome, GDSFS_REASON_PIN_STALE);
	}
	return &run->identity;
}

/* Takes a reference on the mapping that serves the planner's next piece, if there is one. */
static struct pin_mapping *take_next(struct run *run)
{
	const struct range *range = planner_peek(&run->planner);
	const struct stat *file;
	uint64_t rest;

	if (!range)
		return NULL;
	rest = range->bytes - run->planner.offset;
	file = identify(run, range->file, rest);
	return file ? pins_take(run->engine->pins, file, range->file_offset + run->planner.offset,
				min_u64(rest, CUT_ROOM))
		    : NULL;
}

bool pinned_has_next(struct run *run)
{
	struct pin_mapping *mapping = take_next(run);

	if (mapping)
		pins_put(run->engine->pins, mapping);
	return mapping != NULL;
}

/* Jobs divide the queue, since each waits behind all that the others have in it. */
static unsigned int pinned_depth(const struct run *run)
{
	return (unsigned int)max_u64(PINNED_CHUNKS / run->engine->jobs, 2);
}

static void pinned_fill(struct run *run, struct chunk *chunk)
{
	struct shape shape = {.capacity = PINNED_CHUNK, .alignment = 1};
	struct pins *pins = run->engine->pins;
	struct pin_mapping *mapping;

	/* The first is small, so that the link starts while the pages of the next are checked. */
	if (!run->in_flight)
		shape.capacity = PINNED_CHUNK / 8;
	while ((mapping = take_next(run))) {
		struct planner before = run->planner;
		uint64_t offset = before.range->file_offset + before.offset;
		uint32_t used = chunk->plan.used;
		struct piece *piece;

		shape.limit = mapping->offset + mapping->length - offset;
		piece = planner_add(&run->planner, &chunk->plan, &shape);
		if (piece && pins_verify(pins, mapping, offset, piece->length)) {
			piece->mapping = mapping;
			piece->done = piece->length;
			continue;
		}
		if (piece) {
			outcome_note(&run->job->outcome, GDSFS_REASON_PIN_STALE);
			run->planner = before;
			chunk->plan.count--;
			chunk->plan.used = used;
		}
		pins_put(pins, mapping);
		break;
	}
}

const char *pinned_source(const struct piece *piece)
{
	return piece->mapping->bytes + (piece_file_offset(piece) - piece->mapping->offset);
}

void pinned_release(struct run *run, struct chunk *chunk)
{
	for (unsigned int i = 0; i < chunk->plan.count; i++)
		pins_put(run->engine->pins, chunk->plan.pieces[i].mapping);
}

void pinned_offer(struct run *run, const struct chunk *chunk)
{
	for (unsigned int i = 0; i < chunk->plan.count; i++) {
		const struct piece *piece = &chunk->plan.pieces[i];
		const struct engine_file *file = piece->range->file;
		const struct stat *identity = identify(run, file, piece->done);

		if (identity)
			pins_note_read(run->engine->pins,
				       &(struct pin_range){.device = run->device,
							   .fd = file->fd,
							   .file = identity,
							   .offset = piece_file_offset(piece),
							   .length = piece->done},
				       run->started_ns);
	}
}

const struct route route_pinned = {
	.id = GDSFS_ROUTE_PINNED,
	.copies = true,
	.depth = pinned_depth,
	.fill = pinned_fill,
};
