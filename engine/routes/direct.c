/*
 * The direct route: O_DIRECT on a slot. Reads go through io_uring, and a thread finishes whatever
 * the ring could not. Writes always use threads: ext4 and XFS hold the inode's lock until a
 * synchronous direct write ends, which keeps it apart from buffered writes to neighbouring bytes.
 */
#include "engine/base/fd.h"
#include "engine/cuda/trace.h"
#include "engine/run.h"

#include <errno.h>
#include <liburing.h>
#include <stdlib.h>

static unsigned int chunks_in_storage(const struct run *run)
{
	return (unsigned int)min_u64(run->engine->tuning.queue_depth, DIRECT_CHUNKS);
}

/* A disk may answer all its reads at once. It gets the next ones while those are being copied. */
static unsigned int direct_depth(const struct run *run)
{
	unsigned int most = chunks_in_storage(run);
	unsigned int copying = run->job->write ? 0 : run->clocks[STAGE_COPY].chunks;

	return most + (unsigned int)min_u64(copying, (most + 1) / 2);
}

static void direct_fill(struct run *run, struct chunk *chunk)
{
	/* So the chunks in flight together never have more reads than the ring has room for. */
	uint64_t most_reads = run->engine->tuning.queue_depth / chunks_in_storage(run);
	struct shape shape = {
		.capacity = chunk_capacity(run, DIRECT_CHUNKS, UINT64_MAX),
		.alignment = planner_peek(&run->planner)->file->alignment,
		.limit = UINT64_MAX,
	};

	/* Blocks of another size could overlap those that are placed already. */
	while (planner_add(&run->planner, &chunk->plan, &shape) && chunk->plan.count < most_reads &&
	       planner_peek(&run->planner) && choose_route(run) == &route_direct &&
	       run->planner.range->file->alignment == shape.alignment)
		continue;
}

/* Pieces that follow each other in one file, and the whole blocks that cover them. */
struct blocks {
	struct piece *first;
	unsigned int count;
	struct engine_file *file;
	char *bytes;
	uint64_t file_offset;
	uint64_t length;
	uint64_t start, end; /* of the pieces, within the blocks */
};

static struct blocks blocks_at(struct chunk *chunk, unsigned int index)
{
	struct piece *first = &chunk->plan.pieces[index];
	struct blocks blocks = {
		.first = first,
		.count = plan_file_run(&chunk->plan, index),
		.file = first->range->file,
		.start = piece_file_offset(first) % first->range->file->alignment,
	};

	blocks.end = blocks.start + run_length(first, blocks.count);
	blocks.bytes = chunk->bytes + first->place - blocks.start;
	blocks.file_offset = piece_file_offset(first) - blocks.start;
	blocks.length = align_up(blocks.end, blocks.file->alignment);
	return blocks;
}

static void record_blocks(const struct blocks *blocks, uint64_t reached, int error)
{
	run_record(blocks->first, blocks->count, reached - min_u64(reached, blocks->start), error);
}

static bool is_complete(const struct blocks *blocks)
{
	const struct piece *last = &blocks->first[blocks->count - 1];

	return last->done == last->length;
}

/*
 * After a count that is short of a block, O_DIRECT cannot go on, and may or may not be at the end
 * of the file. A buffered read settles that, and also serves where O_DIRECT is refused after all.
 */
static void read_blocks(const struct blocks *blocks)
{
	int fd = engine_file_direct(blocks->file, false), error = 0;
	uint64_t reached = 0, done = 0;

	while (reached < blocks->end && reached % blocks->file->alignment == 0) {
		ssize_t count = TEMP_FAILURE_RETRY(pread(fd, blocks->bytes + reached,
							 blocks->length - reached,
							 (off_t)(blocks->file_offset + reached)));

		if (count <= 0)
			break;
		reached += (uint64_t)count;
	}
	if (reached < blocks->end)
		error = pread_all(blocks->file->fd, blocks->bytes + reached, blocks->end - reached,
				  blocks->file_offset + reached, &done);
	record_blocks(blocks, reached + done, error);
}

static void read_by_thread(struct chunk *chunk)
{
	struct blocks blocks;

	trace_begin("gdsfs direct read");
	for (unsigned int i = 0; i < chunk->plan.count; i += blocks.count) {
		blocks = blocks_at(chunk, i);
		if (!is_complete(&blocks))
			read_blocks(&blocks);
	}
	trace_end();
}

static int write_up_to(const struct blocks *blocks, int fd, uint64_t *reached, uint64_t end)
{
	uint64_t done = 0;
	int error = 0;

	if (*reached < end)
		error = pwrite_all(fd, blocks->bytes + *reached, end - *reached,
				   blocks->file_offset + *reached, &done);
	*reached += done;
	return error;
}

/* The edges are written exactly, through the page cache: no byte beside them is ever rewritten. */
static void write_blocks(const struct blocks *blocks)
{
	struct engine_file *file = blocks->file;
	uint64_t reached = blocks->start;
	int error = write_up_to(blocks, file->fd, &reached,
				min_u64(align_up(blocks->start, file->alignment), blocks->end));

	if (!error)
		error = write_up_to(blocks, engine_file_direct(file, true), &reached,
				    align_down(blocks->end, file->alignment));
	/* O_DIRECT may be refused after all, and gives up on a disk that has room for a part. */
	if (!error || error == -EINVAL || error == -ENOSPC || error == -EDQUOT)
		error = write_up_to(blocks, file->fd, &reached, blocks->end);
	record_blocks(blocks, reached, error);
}

static void write_by_thread(struct chunk *chunk)
{
	struct blocks blocks;

	trace_begin("gdsfs direct write");
	for (unsigned int i = 0; i < chunk->plan.count; i += blocks.count) {
		blocks = blocks_at(chunk, i);
		write_blocks(&blocks);
	}
	trace_end();
}

static bool open_ring(struct run *run)
{
	struct lane *lane = run->lane;
	int error;

	if (!run->engine->tuning.io_uring || run->engine->ring_refused || lane->ring)
		return lane->ring && !run->engine->ring_refused;
	lane->ring = malloc(sizeof(*lane->ring));
	error = lane->ring ? lane_open_wake_fd(lane) : -ENOMEM;
	if (!error)
		error = io_uring_queue_init((unsigned int)run->engine->tuning.queue_depth,
					    lane->ring, 0);
	if (!error) {
		error = io_uring_register_eventfd(lane->ring, lane->wake_fd);
		if (error)
			io_uring_queue_exit(lane->ring);
	}
	if (error) {
		free(lane->ring);
		lane->ring = NULL;
	}
	if (error == -EPERM || error == -ENOSYS || error == -EACCES)
		run->engine->ring_refused = true;
	return !error;
}

/* A read is named by its chunk and the index of its first piece, packed in user_data. */
static void submit_reads(struct run *run, struct chunk *chunk)
{
	struct io_uring_sqe *entries[CHUNK_PIECES];
	struct io_uring *ring = run->lane->ring;
	unsigned int count = 0, unsent;
	struct blocks blocks;

	for (unsigned int i = 0; i < chunk->plan.count; i += blocks.count) {
		struct io_uring_sqe *entry = io_uring_get_sqe(ring);

		if (!entry)
			break;
		blocks = blocks_at(chunk, i);
		io_uring_prep_read(entry, engine_file_direct(blocks.file, false), blocks.bytes,
				   (unsigned int)blocks.length, blocks.file_offset);
		entry->user_data = (uintptr_t)chunk * CHUNK_PIECES + i;
		entries[count++] = entry;
	}
	io_uring_submit(ring);
	/* What the kernel did not take must not run later, when the slot is someone else's. */
	for (unsent = io_uring_sq_ready(ring); unsent && count; unsent--) {
		io_uring_prep_nop(entries[--count]);
		entries[count]->user_data = 0;
	}
	chunk->ring_reads = count;
	run->ring_reads += count;
}

static void direct_start(struct run *run, struct chunk *chunk)
{
	struct thread_pool *pool = pool_unless_alone(run, run->engine->waiters);

	if (!run->job->write) {
		if (open_ring(run))
			submit_reads(run, chunk);
		if (!chunk->ring_reads && run->engine->tuning.io_uring)
			outcome_note(&run->job->outcome, GDSFS_REASON_NO_IO_URING);
	}
	if (!chunk->ring_reads)
		lane_start_task(run->lane, chunk, pool,
				run->job->write ? write_by_thread : read_by_thread);
}

static bool all_pieces_done(const struct plan *plan)
{
	for (unsigned int i = 0; i < plan->count; i++)
		if (plan->pieces[i].done < plan->pieces[i].length)
			return false;
	return true;
}

void direct_collect(struct run *run, struct chunk_queue *finished)
{
	struct io_uring_cqe *completion;

	while (run->ring_reads && io_uring_peek_cqe(run->lane->ring, &completion) == 0) {
		struct chunk *chunk =
			(struct chunk *)(uintptr_t)(completion->user_data / CHUNK_PIECES);
		unsigned int index = completion->user_data % CHUNK_PIECES;
		int count = completion->res;
		struct blocks blocks;

		io_uring_cqe_seen(run->lane->ring, completion);
		if (!chunk)
			continue;
		blocks = blocks_at(chunk, index);
		record_blocks(&blocks, count > 0 ? (uint64_t)count : 0, 0);
		run->ring_reads--;
		if (--chunk->ring_reads)
			continue;
		if (all_pieces_done(&chunk->plan))
			STAILQ_INSERT_TAIL(finished, chunk, link);
		else
			lane_start_task(run->lane, chunk, run->engine->waiters, read_by_thread);
	}
}

const struct route route_direct = {
	.id = GDSFS_ROUTE_DIRECT,
	.stages = true,
	.copies = true,
	.depth = direct_depth,
	.fill = direct_fill,
	.start = direct_start,
};
