/* The peer that anyone can write: threads pread into two pinned buffers each, and copy from them.
 */
#include "engine/base/util.h"
#include "tests/bench/transfer/job.h"

#include <errno.h>
#include <fcntl.h>

/* Each belongs to the thread with its number. Sharing one descriptor halves small reads' rate. */
static struct reader {
	_Alignas(64) int fd;
	unsigned int turn;
} readers[PARALLEL_MAX];
static unsigned int reader_count;

struct filling {
	const struct job *job;
	struct lane *lane;
	int fd;
	uint64_t buffer_offset; /* of the lane's first byte */
	uint64_t used;
};

static int read_span(void *argument, const struct span *span)
{
	struct filling *filling = argument;
	int source = span->name ? openat(filling->fd, span->name, O_RDONLY) : filling->fd;
	ssize_t got;

	if (source < 0)
		return -errno;
	got = pread(source, filling->lane->memory + filling->used, span->length,
		    (off_t)span->file_offset);
	if (span->name)
		close(source);
	if (got != (ssize_t)span->length)
		return -EIO;
	if (!filling->job->gather)
		lane_send(filling->job->device, filling->lane, span->buffer_offset, filling->used,
			  span->length);
	filling->buffer_offset = span->buffer_offset - filling->used;
	filling->used += span->length;
	return 0;
}

static int read_piece(void *argument, unsigned int thread, uint64_t piece)
{
	const struct job *job = argument;
	struct reader *reader = &readers[thread];
	struct filling filling = {.job = job,
				  .lane = &job->device->lanes[thread][reader->turn++ % 2],
				  .fd = reader->fd};
	int error;

	lane_prepare(job->device, filling.lane, job->chunk);
	error = job_visit_piece(job, job->chunk, piece, read_span, &filling);
	if (!error && job->gather)
		lane_send(job->device, filling.lane, filling.buffer_offset, 0, filling.used);
	return error;
}

static int prepare_lane(void *argument, unsigned int thread, uint64_t lane)
{
	const struct job *job = argument;

	(void)thread;
	lane_prepare(job->device, &job->device->lanes[lane / 2][lane % 2], job->chunk);
	return 0;
}

static int pread_open(struct job *job)
{
	while (reader_count < job->threads) {
		int fd = job_open(job);

		if (fd < 0)
			return fd;
		readers[reader_count++].fd = fd;
	}
	return parallel_for(job->threads, job->threads * UINT64_C(2), prepare_lane, job);
}

static int pread_move_all(struct job *job)
{
	int error = parallel_for(job->threads, job_piece_count(job, job->chunk), read_piece, job);

	for (unsigned int lane = 0; lane < job->threads * 2; lane++)
		lane_wait(job->device, &job->device->lanes[lane / 2][lane % 2]);
	return error;
}

static int pread_move_one(struct job *job, uint64_t entry)
{
	struct filling filling = {
		.job = job, .lane = &job->device->lanes[0][0], .fd = readers[0].fd};
	struct span span = job_entry(job, entry);
	int error = job->length > job->chunk ? -EINVAL : read_span(&filling, &span);

	lane_wait(job->device, filling.lane);
	return error;
}

static void pread_close(struct job *job)
{
	(void)job;
	while (reader_count)
		close(readers[--reader_count].fd);
}

const struct way pread_way = {"pread", pread_open, pread_move_all, pread_move_one, pread_close};
