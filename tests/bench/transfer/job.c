/* Cuts a job into pieces, and checks its bytes. */
#include "tests/bench/transfer/job.h"

#include "engine/base/util.h"
#include "tests/bench/pattern.h"

#include <errno.h>
#include <fcntl.h>

#define VERIFY_CHUNK (2 * MIB)

static uint64_t divide_up(uint64_t value, uint64_t unit)
{
	return align_up(value, unit) / unit;
}

uint64_t job_piece_count(const struct job *job, uint64_t chunk)
{
	if (job->length > chunk)
		return job->count * divide_up(job->length, chunk);
	return divide_up(job->count, chunk / job->length);
}

struct span job_entry(const struct job *job, uint64_t entry)
{
	return (struct span){
		.name = job->names ? job->names[entry] : NULL,
		.file_offset = job->names ? 0 : job->offsets[entry],
		.buffer_offset = entry * job->length,
		.length = job->length,
	};
}

static struct span part_of_entry(const struct job *job, uint64_t chunk, uint64_t piece)
{
	uint64_t parts = divide_up(job->length, chunk);
	uint64_t start = piece % parts * chunk;
	struct span span = job_entry(job, piece / parts);

	span.file_offset += start;
	span.buffer_offset += start;
	span.length = min_u64(chunk, job->length - start);
	return span;
}

int job_visit_piece(const struct job *job, uint64_t chunk, uint64_t piece,
		    int (*visit)(void *argument, const struct span *span), void *argument)
{
	uint64_t entries = chunk / job->length;
	uint64_t end = min_u64((piece + 1) * entries, job->count);
	struct span span;
	int error = 0;

	if (!entries) {
		span = part_of_entry(job, chunk, piece);
		return visit(argument, &span);
	}
	for (uint64_t entry = piece * entries; entry < end && !error; entry++) {
		span = job_entry(job, entry);
		error = visit(argument, &span);
	}
	return error;
}

int job_open(const struct job *job)
{
	int fd = open(job->path, O_RDONLY | (job->direct && !job->names ? O_DIRECT : 0));

	return fd < 0 ? -errno : fd;
}

static int verify_chunk(void *argument, unsigned int thread, uint64_t chunk)
{
	const struct job *job = argument;
	struct lane *lane = &job->device->lanes[thread][0];
	uint64_t start = chunk * VERIFY_CHUNK;
	uint64_t end = min_u64(start + VERIFY_CHUNK, job->count * job->length);

	lane_prepare(job->device, lane, VERIFY_CHUNK);
	lane_fetch(job->device, lane, start, end - start);
	for (uint64_t at = start, length; at < end; at += length) {
		uint64_t within = at % job->length;

		length = min_u64(job->length - within, end - at);
		if (!pattern_matches(lane->memory + (at - start), length,
				     job->offsets[at / job->length] + within))
			return -EILSEQ;
	}
	return 0;
}

int job_verify(const struct job *job)
{
	return parallel_for(parallel_cpus(), divide_up(job->count * job->length, VERIFY_CHUNK),
			    verify_chunk, (void *)job);
}
