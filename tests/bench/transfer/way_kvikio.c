/* KvikIO as a peer: by its own thread pool, or by threads that each call it. */
#include "tests/bench/transfer/job.h"
#include "tests/bench/transfer/kvikio_shim.h"

#include <dlfcn.h>
#include <err.h>
#include <limits.h>
#include <stdio.h>

static const struct kvikio_shim *shim;

static int kvikio_open(struct job *job)
{
	int error;

	if (!shim) {
		void *library = dlopen(job->library, RTLD_NOW);

		if (!library || !(shim = dlsym(library, "kvikio_shim")))
			errx(1, "%s", dlerror());
	}
	error = shim->configure(job->threads, job->chunk, job->direct);
	return error || job->names ? error : shim->open(job->path);
}

static int read_span(void *argument, const struct span *span)
{
	const struct job *job = argument;
	char path[PATH_MAX];

	if (span->name)
		snprintf(path, sizeof(path), "%s/%s", job->path, span->name);
	return shim->read(span->name ? path : NULL, job->device->buffer + span->buffer_offset,
			  span->length, span->file_offset);
}

static int read_piece(void *argument, unsigned int thread, uint64_t piece)
{
	struct job *job = argument;

	(void)thread;
	device_enter(job->device);
	return job_visit_piece(job, job->chunk, piece, read_span, job);
}

static int kvikio_move_all(struct job *job)
{
	if (job->pool && !job->names)
		return shim->read_by_pool(job->device->buffer, job->length, job->offsets,
					  job->count);
	return parallel_for(job->threads, job_piece_count(job, job->chunk), read_piece, job);
}

static int kvikio_move_one(struct job *job, uint64_t entry)
{
	struct span span = job_entry(job, entry);

	return read_span(job, &span);
}

static void kvikio_close(struct job *job)
{
	(void)job;
	shim->close();
}

const struct way kvikio_way = {"kvikio", kvikio_open, kvikio_move_all, kvikio_move_one,
			       kvikio_close};
