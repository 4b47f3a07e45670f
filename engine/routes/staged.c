/* The staged route: threads do buffered I/O on a slot, or on the buffer if that is host memory. */
#include "engine/base/fd.h"
#include "engine/base/folios.h"
#include "engine/base/machine.h"
#include "engine/copy.h"
#include "engine/cuda/trace.h"
#include "engine/routes/routes.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/uio.h>

/* Together they keep what is in flight on slow storage, and so the delay of Ctrl-C, to 32 MiB. */
#define UNCACHED_CHUNKS 32
#define UNCACHED_CHUNK_MAX (1 * MIB)
#define CACHED_CHUNK_MAX (512 * KIB)
/* Handling a chunk, on all threads together, costs as much as copying this many bytes. */
#define CHUNK_OVERHEAD (2 * KIB)
/* Each thread has one chunk in hand. The rest are on the link, or gather for the next call. */
#define CHUNKS_PER_THREAD 6
/* The cache that each core has to itself, on the CPUs that can demote. */
#define CORE_CACHE (2 * MIB)
/* Fewer threads read no faster than the GPU takes from their caches, so they need not demote. */
#define DEMOTING_THREADS 7
/* From this many reads in a chunk, threads that share a descriptor wait for each other. */
#define CROWDED_READS 4
/* A smaller range would read too much in vain, in the huge folios at its ends. */
#define HUGE_RANGE_MIN (4 * HUGE_FOLIO)
/* Opening a file costs as much as reading this much. */
#define OPEN_COST (16 * KIB)
/* Each thread keeps at most this many named files open, while storage fetches them. */
#define OPEN_FILES_MAX 8

/* Pieces that one system call can serve, and the memory that it uses. */
struct segment {
	struct piece *first;
	unsigned int count;
	int fd;
	char *bytes;
	uint64_t length;
	uint64_t file_offset;
};

/* `first_fd` serves the chunk's first file. */
static struct segment segment_at(struct chunk *chunk, unsigned int index, int first_fd)
{
	struct piece *first = &chunk->plan.pieces[index];
	const struct engine_file *file = first->range->file;
	struct segment segment = {
		.first = first,
		.count = plan_file_run(&chunk->plan, index),
		.fd = file == chunk->plan.pieces[0].range->file ? first_fd : file->fd,
		.file_offset = piece_file_offset(first),
	};

	if (chunk->claim.slot.bytes) {
		segment.bytes = chunk->claim.slot.bytes + first->place;
	} else {
		unsigned int count = 1;

		while (count < segment.count &&
		       piece_address(first + count) ==
			       piece_address(first) + pieces_length(first, count))
			count++;
		segment.count = count;
		segment.bytes = (char *)(uintptr_t)piece_address(first);
	}
	segment.length = pieces_length(first, segment.count);
	return segment;
}

/* Puts the named file in the place of its directory. Returns false if it has failed the piece. */
static bool open_named(struct segment *segment)
{
	struct range *range = segment->first->range;
	int fd = (int)TEMP_FAILURE_RETRY(
		openat(segment->fd, range->name, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
	struct stat file;
	int error = fd < 0 || fstat(fd, &file) < 0 ? -errno : 0;

	if (fd >= 0 && !error && S_ISREG(file.st_mode)) {
		range->file_size = (uint64_t)file.st_size;
		segment->length = readable_length(&file, segment->file_offset, segment->length);
		segment->fd = fd;
		return true;
	}
	if (fd >= 0 && !error)
		error = S_ISDIR(file.st_mode) ? -EISDIR : -EINVAL;
	close_fd(&fd);
	pieces_record(segment->first, 1, 0, error);
	return false;
}

static void end_read(const struct segment *segment, uint64_t done, int error)
{
	pieces_record(segment->first, segment->count, done, error);
	if (segment->first->range->name)
		close(segment->fd);
}

static void read_segments(const struct segment *segments, unsigned int count)
{
	for (const struct segment *segment = segments; segment < segments + count; segment++) {
		uint64_t done;
		int error = pread_all(segment->fd, segment->bytes, segment->length,
				      segment->file_offset, &done);

		end_read(segment, done, error);
	}
}

/*
 * Takes the segment if it is cached, or else asks for it, so that the misses of one chunk wait
 * together. Returns 0, -EAGAIN, or another error on a filesystem that cannot tell.
 */
static int read_without_waiting(const struct segment *segment)
{
	struct iovec vector = {segment->bytes, segment->length};
	ssize_t count = preadv2(segment->fd, &vector, 1, (off_t)segment->file_offset, RWF_NOWAIT);

	if (count < 0 && errno != EAGAIN)
		return -errno;
	if (count == (ssize_t)segment->length) {
		end_read(segment, segment->length, 0);
		return 0;
	}
	posix_fadvise(segment->fd, (off_t)segment->file_offset, (off_t)segment->length,
		      POSIX_FADV_WILLNEED);
	return -EAGAIN;
}

/* The descriptor for the chunk's first file. */
static int choose_descriptor(const struct plan *plan)
{
	const struct range *first = plan->pieces[0].range;

	if (first->name || plan->count < CROWDED_READS ||
	    plan->pieces[CROWDED_READS - 1].range->file != first->file)
		return first->file->fd;
	return engine_file_reading(first->file, plan->count);
}

static void read_chunk(struct work *work)
{
	struct chunk *chunk = chunk_of(work);
	int fd = choose_descriptor(&chunk->plan);
	struct segment segment, waiting[CHUNK_PIECES];
	unsigned int count = 0;
	bool can_tell = true;

	trace_begin("gdsfs staged read");
	/* The kernel's own first touch would hold the mmap lock while it clears a huge page. */
	if (chunk->claim.slot.bytes)
		*(volatile char *)chunk->claim.slot.bytes = 0;
	for (unsigned int i = 0; i < chunk->plan.count; i += segment.count) {
		int error = -EAGAIN;

		segment = segment_at(chunk, i, fd);
		if (segment.first->range->name && !open_named(&segment))
			continue;
		if (chunk->waits && segment.length && segment.first->in_huge_range)
			folios_load(segment.fd, segment.file_offset, segment.length);
		if (can_tell && segment.count < chunk->plan.count)
			error = read_without_waiting(&segment);
		can_tell &= !error || error == -EAGAIN;
		if (error)
			waiting[count++] = segment;
		if (segment.first->range->name && count >= OPEN_FILES_MAX) {
			read_segments(waiting, count);
			count = 0;
		}
	}
	read_segments(waiting, count);
	if (chunk->demotes)
		cpu_demote(chunk->claim.slot.bytes, chunk->plan.used);
	trace_end();
}

static int append_all(const struct segment *segment, uint64_t *done)
{
	for (*done = 0; *done < segment->length;) {
		struct iovec vector = {segment->bytes + *done, segment->length - *done};
		ssize_t count =
			TEMP_FAILURE_RETRY(pwritev2(segment->fd, &vector, 1, 0, RWF_APPEND));

		if (count <= 0)
			return count < 0 ? -errno : -EIO;
		*done += (uint64_t)count;
	}
	return 0;
}

static void write_chunk(struct work *work)
{
	struct chunk *chunk = chunk_of(work);
	struct segment segment;

	trace_begin("gdsfs staged write");
	for (unsigned int i = 0; i < chunk->plan.count; i += segment.count) {
		uint64_t done;
		int error;

		segment = segment_at(chunk, i, chunk->plan.pieces[0].range->file->fd);
		if (chunk->pipeline->job->append || segment.first->range->file->append)
			error = append_all(&segment, &done);
		else
			error = pwrite_all(segment.fd, segment.bytes, segment.length,
					   segment.file_offset, &done);
		pieces_record(segment.first, segment.count, done, error);
	}
	trace_end();
}

/*
 * The GPU reads from a core's own cache at half the link's rate. Later chunks push a chunk out of
 * there for nothing, so only a job's last ones are demoted, which costs a fifth of their read.
 * A read of 16 MiB takes 480 us with that and 770 without, on 16 cores of a Xeon with an H200.
 * A job that stages ahead is bound by its threads, and so gains nothing.
 */
static bool should_demote(const struct pipeline *pipeline, const struct chunk *chunk)
{
	return pipeline->engine->can_demote && chunk->claim.slot.bytes && !chunk->waits &&
	       !pipeline->shifted[1].length &&
	       pipeline->engine->tuning.threads >= DEMOTING_THREADS &&
	       pipeline->total > 2 * PIECE_MIN &&
	       pipeline->total - chunk->position <= share_threads(pipeline->share) * CORE_CACHE;
}

static void begin_io(struct chunk *chunk)
{
	struct piece *pieces = chunk->plan.pieces;

	for (unsigned int i = 0; chunk->waits && i < chunk->plan.count; i++)
		pieces[i].in_huge_range = pieces[i].range->bytes >= HUGE_RANGE_MIN;
	chunk->demotes = should_demote(chunk->pipeline, chunk);
	chunk_start_work(chunk, chunk->waits ? RUN_ON_WAITER : RUN_ON_COPIER,
			 chunk->pipeline->job->write ? write_chunk : read_chunk);
}

static const struct step io_steps[] = {{STAGE_STORAGE, begin_io}, {0}};
static const struct step read_steps[] = {{STAGE_STORAGE, begin_io}, {STAGE_COPY, copy_begin}, {0}};
static const struct step write_steps[] = {{STAGE_COPY, copy_begin}, {STAGE_STORAGE, begin_io}, {0}};

/*
 * The link stands idle while the first chunks are read, and the threads while the last are copied.
 * Smaller chunks shorten both, but each has its overhead: the best size is the square root of the
 * overhead times the job. Jobs at the same time fill each other's gaps, and contend for the driver,
 * so the size grows with their number.
 */
static uint64_t cached_capacity(const struct pipeline *pipeline)
{
	uint64_t most = min_u64(CACHED_CHUNK_MAX, pipeline->engine->tuning.chunk_size);
	uint64_t size = PIECE_MIN, jobs = share_active_jobs(pipeline->share);

	while (size < most && 4 * size * size / CHUNK_OVERHEAD / (jobs * jobs) <= pipeline->total)
		size *= 2;
	return size;
}

static uint64_t next_capacity(const struct pipeline *pipeline, bool waits)
{
	const struct planner *planner = &pipeline->planner;
	uint64_t rest = planner->range->bytes - planner->offset;
	uint64_t size = waits || pipeline->serial
				? chunk_capacity(pipeline, UNCACHED_CHUNKS, UNCACHED_CHUNK_MAX)
				: cached_capacity(pipeline);

	/* A range that cannot be cut at that size is taken whole. */
	if (planner->range->name || (rest < size + PIECE_MIN && size < CHUNK_SIZE_MIN))
		size = max_u64(size, rest);
	/* The total wraps if several lengths stand for "to the end of the file". */
	return min_u64(size, max_u64(rest, pipeline->total - planner->position));
}

/* Returns as `start` does, and may lower *capacity. */
static int claim(struct pipeline *pipeline, struct chunk *chunk, uint64_t *capacity)
{
	uint64_t threads = pipeline->engine->tuning.threads;
	uint64_t weight = chunk->waits ? 0 : FULL_WEIGHT / (CHUNKS_PER_THREAD * (threads + 1));
	int error;

	if (chunk->waits && pipeline->in_flight >= max_u64(threads, UNCACHED_CHUNKS))
		return -EAGAIN;
	if (!pipeline->device->context) {
		chunk->step = io_steps;
		return chunk_claim(chunk, (unsigned int)weight, 0);
	}
	chunk->step = pipeline->job->write ? write_steps : read_steps;
	error = chunk_claim(chunk, (unsigned int)weight, *capacity);
	*capacity = min_u64(*capacity, chunk->claim.slot.size);
	return error;
}

int staged_start_edge(struct pipeline *pipeline, struct chunk *chunk, uint64_t length)
{
	int error = claim(pipeline, chunk, &length);

	chunk->route = &route_staged;
	chunk->counts_as = route_staged.id;
	if (!error)
		planner_add_exact(&pipeline->planner, &chunk->plan, length);
	return error;
}

static int staged_start(struct pipeline *pipeline, struct chunk *chunk)
{
	struct planner *planner = &pipeline->planner;
	struct shape shape = {
		.capacity = next_capacity(pipeline, chunk->waits),
		.alignment = 1,
		/* Cached chunks fill their slots, so that neighbours cross the link as one copy. */
		.cut = chunk->waits ? CUT_UNIT : 1,
		.limit = UINT64_MAX,
	};
	int error = claim(pipeline, chunk, &shape.capacity);

	while (!error && planner_add(planner, &chunk->plan, &shape) &&
	       chunk->plan.used < shape.capacity && route_choose(pipeline) == &route_staged &&
	       next_is_uncached(pipeline) == chunk->waits &&
	       (!planner->range->name || chunk->plan.count * OPEN_COST < shape.capacity))
		continue;
	return error;
}

int staged_start_unsent(struct pipeline *pipeline, struct chunk *chunk)
{
	int error = staged_start(pipeline, chunk);

	chunk->step = io_steps;
	return error;
}

static bool staged_accepts(struct pipeline *pipeline)
{
	(void)pipeline;
	return true;
}

const struct route route_staged = {
	.id = GDSFS_ROUTE_STAGED,
	.accepts = staged_accepts,
	.start = staged_start,
	.retire = pinned_offer,
};
