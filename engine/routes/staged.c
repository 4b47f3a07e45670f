/* The staged route: threads do buffered I/O on a slot, or on the buffer if that is host memory. */
#include "engine/base/fd.h"
#include "engine/cuda/trace.h"
#include "engine/run.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/uio.h>

/* Keeps what is in flight on slow storage, and so the delay of Ctrl-C, to 32 MiB. */
#define UNCACHED_CHUNK_MAX (1 * MIB)
/* Waking other threads and waiting for them takes as long as reading this much. */
#define OWN_READS_ALONE (2 * MIB)
/* With this many reads in a chunk, threads that share a descriptor mostly wait for each other. */
#define CROWDED_READS 64

/* Whether the job's own thread does its cached reads: it is small, or the CPUs are taken anyway. */
static bool reads_itself(const struct run *run)
{
	return run->total <= (run->engine->jobs >= MANY_JOBS ? SMALL_JOB : OWN_READS_ALONE);
}

static unsigned int staged_depth(const struct run *run)
{
	unsigned int cached = cached_chunks_in_flight(&run->engine->tuning), others;

	if (next_is_uncached(run))
		return (unsigned int)max_u64(run->engine->tuning.threads, WAITING_THREADS);
	if (!takes_turns(run))
		return cached;
	/* A job fills the pipeline as fast as the one before it leaves. */
	others = run->device->turn_chunks - run->quick_chunks;
	return (unsigned int)max_u64(cached - min_u64(others, cached), cached / 4);
}

/*
 * Where chunks queue for the threads, the CPUs set the pace and not the link. Half-size ones then
 * stay in a core's own cache: 35 GB/s against 27, on a 16-core Xeon with an H100.
 */
static uint64_t cached_capacity(const struct run *run)
{
	const struct tuning *tuning = &run->engine->tuning;
	uint64_t most = cached_chunk_size(tuning);

	if (run->device->context && run->quick_chunks > run->copies.chunks + 2 * tuning->threads)
		most = max_u64(align_down(most / 2, CUT_UNIT), CHUNK_SIZE_MIN);
	return chunk_capacity(run, reads_itself(run) ? 1 : 2 * tuning->threads, most);
}

static void staged_fill(struct run *run, struct chunk *chunk)
{
	struct shape shape = {.alignment = 1, .limit = UINT64_MAX};

	if (choose_route(run) == &route_dma) {
		planner_add_exact(&run->planner, &chunk->plan, dma_edge(run));
		return;
	}
	if (chunk->waits)
		shape.capacity = chunk_capacity(run, WAITING_THREADS, UNCACHED_CHUNK_MAX);
	else
		shape.capacity = cached_capacity(run);
	while (planner_add(&run->planner, &chunk->plan, &shape))
		if (!planner_peek(&run->planner) || next_is_uncached(run) != chunk->waits ||
		    choose_route(run) != chunk->route)
			break;
}

/* Pieces that one system call can serve, and the memory that it uses. */
struct span {
	struct piece *first;
	unsigned int count;
	int fd;
	char *bytes;
	uint64_t length;
	uint64_t file_offset;
};

/* `first_fd` serves the chunk's first file. */
static struct span span_at(struct chunk *chunk, unsigned int index, int first_fd)
{
	struct piece *first = &chunk->plan.pieces[index];
	const struct engine_file *file = first->range->file;
	struct span span = {
		.first = first,
		.count = plan_file_run(&chunk->plan, index),
		.fd = file == chunk->plan.pieces[0].range->file ? first_fd : file->fd,
		.file_offset = piece_file_offset(first),
	};

	if (chunk->slot) {
		span.bytes = chunk->bytes + first->place;
	} else {
		unsigned int count = 1;

		while (count < span.count &&
		       piece_address(first + count) ==
			       piece_address(first) + run_length(first, count))
			count++;
		span.count = count;
		span.bytes = (char *)(uintptr_t)piece_address(first);
	}
	span.length = run_length(first, span.count);
	return span;
}

/*
 * Takes what is cached and asks for the rest, so that the misses of one chunk wait together.
 * Returns false on a filesystem that cannot tell.
 */
static bool read_without_waiting(const struct span *span)
{
	struct iovec vector = {span->bytes, span->length};
	ssize_t count = preadv2(span->fd, &vector, 1, (off_t)span->file_offset, RWF_NOWAIT);

	if (count < 0 && errno != EAGAIN)
		return false;
	if (count == (ssize_t)span->length)
		run_record(span->first, span->count, span->length, 0);
	else
		posix_fadvise(span->fd, (off_t)span->file_offset, (off_t)span->length,
			      POSIX_FADV_WILLNEED);
	return true;
}

/* The descriptor by which this thread reads the chunk's first file. */
static int choose_descriptor(const struct chunk *chunk)
{
	struct engine_file *file = chunk->plan.pieces[0].range->file;
	bool crowded = takes_turns(chunk->run) && chunk->plan.count >= CROWDED_READS &&
		       chunk->plan.pieces[CROWDED_READS - 1].range->file == file;

	return crowded ? engine_file_reading(file) : file->fd;
}

static void read_chunk(struct chunk *chunk)
{
	int fd = choose_descriptor(chunk);
	struct span span;

	trace_begin("gdsfs staged read");
	space_pick(chunk);
	span = span_at(chunk, 0, fd);
	if (span.count < chunk->plan.count) {
		for (unsigned int i = 0; i < chunk->plan.count; i += span.count) {
			span = span_at(chunk, i, fd);
			if (!read_without_waiting(&span))
				break;
		}
	}
	for (unsigned int i = 0; i < chunk->plan.count; i += span.count) {
		uint64_t done;
		int error;

		span = span_at(chunk, i, fd);
		if (span.first->done)
			continue;
		error = pread_all(span.fd, span.bytes, span.length, span.file_offset, &done);
		run_record(span.first, span.count, done, error);
	}
	trace_end();
}

static int append_all(const struct span *span, uint64_t *done)
{
	for (*done = 0; *done < span->length;) {
		struct iovec vector = {span->bytes + *done, span->length - *done};
		ssize_t count = TEMP_FAILURE_RETRY(pwritev2(span->fd, &vector, 1, 0, RWF_APPEND));

		if (count <= 0)
			return count < 0 ? -errno : -EIO;
		*done += (uint64_t)count;
	}
	return 0;
}

static void write_chunk(struct chunk *chunk)
{
	struct span span;

	trace_begin("gdsfs staged write");
	for (unsigned int i = 0; i < chunk->plan.count; i += span.count) {
		uint64_t done;
		int error;

		span = span_at(chunk, i, chunk->plan.pieces[0].range->file->fd);
		if (chunk->run->job->append || span.first->range->file->append)
			error = append_all(&span, &done);
		else
			error = pwrite_all(span.fd, span.bytes, span.length, span.file_offset,
					   &done);
		run_record(span.first, span.count, done, error);
	}
	trace_end();
}

static void staged_start(struct run *run, struct chunk *chunk)
{
	struct thread_pool *pool = chunk->waits ? run->engine->waiters : run->engine->copiers;

	if (!chunk->waits && reads_itself(run))
		pool = NULL;
	lane_start_task(run->lane, chunk, pool_unless_alone(run, pool),
			run->job->write ? write_chunk : read_chunk);
}

const struct route route_staged = {
	.id = GDSFS_ROUTE_STAGED,
	.stages = true,
	.copies = true,
	.depth = staged_depth,
	.fill = staged_fill,
	.start = staged_start,
};

const struct route route_staged_host = {
	.id = GDSFS_ROUTE_STAGED,
	.depth = staged_depth,
	.fill = staged_fill,
	.start = staged_start,
};
