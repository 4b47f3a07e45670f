/* gdsfs by libgdsfs with its defaults, on a mount or off one. */
#include "tests/bench/transfer/job.h"

#include <errno.h>
#include <fcntl.h>
#include <gdsfs/gdsfs.h>
#include <stdlib.h>

static struct gdsfs_context *context; /* lasts from job to job, like a peer's pools */
static struct gdsfs_file *file;
static struct gdsfs_io *ios;

static int describe_entries(const struct job *job)
{
	ios = calloc(job->count, sizeof(*ios));
	if (!ios)
		return -ENOMEM;
	for (uint64_t entry = 0; entry < job->count; entry++) {
		struct span span = job_entry(job, entry);

		ios[entry] = (struct gdsfs_io){
			.file = file,
			.name = span.name,
			.buffer = job->device->buffer + span.buffer_offset,
			.length = span.length,
			.offset = span.file_offset,
		};
	}
	return 0;
}

static int library_open(struct job *job)
{
	const struct device *device = job->device;
	int error = context ? 0 : gdsfs_context_open(NULL, &context);

	if (!error)
		error = gdsfs_file_open(context, job->path, O_RDONLY, 0, &file);
	if (!error && job->registered)
		error = gdsfs_buffer_register(context, device->buffer, device->size, file);
	return error < 0 ? error : describe_entries(job);
}

static int check_count(int64_t moved, uint64_t wanted)
{
	if (moved < 0)
		return (int)moved;
	return (uint64_t)moved == wanted ? 0 : -EIO;
}

static int library_move_one(struct job *job, uint64_t entry)
{
	const struct gdsfs_io *io = &ios[entry];

	return check_count(
		gdsfs_read(file, io->buffer, io->length, io->offset, NULL, 0, &job->result),
		io->length);
}

static int library_move_all(struct job *job)
{
	if (job->count == 1 && !job->names)
		return library_move_one(job, 0);
	return check_count(gdsfs_read_batch(context, ios, job->count, NULL, 0, &job->result),
			   job->count * job->length);
}

static void library_close(struct job *job)
{
	if (file && job->registered)
		gdsfs_buffer_unregister(context, job->device->buffer);
	if (file)
		gdsfs_file_close(file);
	free(ios);
	file = NULL;
	ios = NULL;
}

const struct way library_way = {"library", library_open, library_move_all, library_move_one,
				library_close};
