/* Gives each range a descriptor that shows every finished write, and runs them as one job. */
#include "client/lib/by_engine.h"

#include "client/lib/by_copy.h"
#include "client/lib/loan.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

/* Asking a mount what is cached takes two round trips, which a smaller read would feel. */
#define MOUNT_SURVEY_MIN (4 * MIB)
/* Each read through a mount costs under a microsecond more, so 64 of any size pay for a loan. */
#define READ_LEAST (64 * KIB)

static struct gdsfs_span span_of(const struct part *part)
{
	uint64_t start = INT64_MAX, end = 0;

	for (const struct range *range = part->ranges; range < part->ranges + part->count;
	     range++) {
		start = min_u64(start, range->file_offset);
		end = max_u64(end, range->file_offset + range->length);
	}
	return (struct gdsfs_span){start, .length = end - start};
}

static int tell_mount(const struct gdsfs_file *file, unsigned int command, void *payload)
{
	return TEMP_FAILURE_RETRY(ioctl(file->fd, command, payload)) < 0 ? -errno : 0;
}

/* A job's routes are known only as sums, so each of its files gets a share of what is left. */
static void report_file(const struct part *part, struct gdsfs_file *file, struct outcome *left,
			uint64_t bytes, int error, uint64_t started_ns)
{
	struct outcome share = *left;

	for (size_t route = 0; route < ROUTE_COUNT; route++) {
		share.route_bytes[route] = min_u64(left->route_bytes[route], bytes);
		left->route_bytes[route] -= share.route_bytes[route];
		bytes -= share.route_bytes[route];
	}
	left->queued_ns = left->storage_ns = left->copy_ns = 0;
	share.error = error;
	if (!part->is_step)
		reporter_add(&file->reporter, part->memory->device->uuid, part->write, part->flags,
			     &share, started_ns);
}

/* `failure` is for the entries that have no error of their own. */
static void take_results(struct part *part, struct outcome *outcome, int failure,
			 uint64_t started_ns)
{
	uint64_t bytes = 0;
	int first_error = 0;

	part->in_process_bytes += outcome_bytes(outcome);
	outcome->reasons |= part->outcome.reasons;
	outcome_merge(&part->outcome, outcome);
	for (size_t i = 0; i < part->count; i++) {
		const struct range *range = &part->ranges[i];
		struct gdsfs_io *io = part->ios[i];

		io->bytes += range->bytes;
		if (range->name)
			io->file_size = range->file_size;
		part_end_entry(part, i, range->error ? range->error : failure);
		bytes += range->bytes;
		first_error = first_error ? first_error : -io->error;
		if (i + 1 < part->count && part->ios[i + 1]->file == io->file)
			continue;
		report_file(part, io->file, outcome, bytes, first_error, started_ns);
		bytes = 0;
		first_error = 0;
	}
}

/* `sees_cache` says that no descriptor is the mount's own, which hides the cache and bars dma. */
static void run_job(const struct part *part, struct job *job, bool sees_cache)
{
	job->ranges = part->ranges;
	job->count = part->count;
	job->write = part->write;
	job->append = part->flags & GDSFS_APPEND;
	job->durable = part->flags & GDSFS_DURABLE;
	job->stages_ahead = sees_cache && part->flags & GDSFS_MAPPED_COPY;
	job->stop = part->canceller ? &part->canceller->stop : NULL;
	job->history = sees_cache ? part->state->history : NULL;
	job->cache_budget = part->state->cache_budget;
	job->dma = sees_cache ? dma_policy(part->flags) : DMA_NEVER;
	if (sees_cache || !(part->flags & GDSFS_ENGINE_DMA)) {
		engine_run(part->memory->device, job);
		return;
	}
	job->outcome = (struct outcome){.error = -EOPNOTSUPP};
	outcome_note(&job->outcome, GDSFS_REASON_DMA_UNSUITED);
	for (struct range *range = job->ranges; range < job->ranges + job->count; range++) {
		range->bytes = 0;
		range->error = -EOPNOTSUPP;
	}
}

static void use_view(struct part *part, struct engine_file *view)
{
	for (size_t i = 0; i < part->count; i++)
		part->ranges[i].file = view;
}

/*
 * Only a flush of the whole file clears its hint. If that comes back, someone is using the mount's
 * cache, and would lose all of it at each read.
 */
static int flush_stores(const struct part *part)
{
	struct gdsfs_span span = {0};

	if (atomic_exchange(&part->file->flushed_whole, true))
		span = span_of(part);
	return tell_mount(part->file, GDSFS_IOC_FLUSH, &span);
}

static int move_by_backing_file(struct part *part, struct job *job)
{
	struct gdsfs_span span;
	int error = !part->write && file_hint(part->file).stores ? flush_stores(part) : 0;

	if (!error && !by_copy_run(part, &job->outcome))
		run_job(part, job, true);
	if (!part->write || !part->file->mounted)
		return error;
	span = span_of(part);
	error = tell_mount(part->file, GDSFS_IOC_WRITTEN, &span);
	fallocate(part->file->fd, FALLOC_FL_KEEP_SIZE, GDSFS_NOTIFY_OFFSET, 1);
	return error;
}

/* A mount's kernel side may have an old size, which only this kind of stat replaces. */
static int learn_size(const struct gdsfs_file *file, struct stat *info)
{
	struct statx unused;

	if (!has_feature(file, GDSFS_FEATURE_IMMUTABLE))
		statx(file->fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_SIZE, &unused);
	return fstat(file->fd, info) < 0 ? -errno : 0;
}

/* The page cache that matters is the backing file's, which only the mount can see. */
static void ask_mount_for_residency(const struct part *part, const struct stat *info,
				    struct job *job)
{
	struct gdsfs_span span = span_of(part);
	struct gdsfs_advise advise = {GDSFS_ADVISE_CACHED, .offset = span.offset,
				      .length = readable_length(info, span.offset, span.length)};

	if (!advise.length || tell_mount(part->file, GDSFS_IOC_ADVISE, &advise) ||
	    2 * advise.bytes >= advise.length)
		return;
	residency_set_absent(&job->residency, part->bytes);
	job->residency.keep_cached = advise.route == GDSFS_ROUTE_STAGED ||
				     history_is_repeat(part->state->history, info, advise.offset,
						       advise.length, part->state->cache_budget);
}

static bool any_is_short(const struct part *part)
{
	for (size_t i = 0; i < part->count; i++)
		if (part->ranges[i].bytes < part->ranges[i].length && !part->ranges[i].error)
			return true;
	return false;
}

static int read_through_mount(struct part *part, struct job *job)
{
	struct gdsfs_file *file = part->file;
	struct engine_file *fresh =
		has_feature(file, GDSFS_FEATURE_PASSTHROUGH | GDSFS_FEATURE_IMMUTABLE)
			? NULL
			: file_view(file, VIEW_FRESH);
	bool is_large = part->bytes >= MOUNT_SURVEY_MIN;
	struct stat info;
	int error = is_large ? learn_size(file, &info) : 0;

	if (error)
		return error;
	file->read_through_mount += max_u64(part->bytes, part->count * READ_LEAST);
	use_view(part, fresh ? fresh : &file->views[VIEW_OWN]);
	for (struct range *range = part->ranges; is_large && range < part->ranges + part->count;
	     range++)
		range->length = readable_length(&info, range->file_offset, range->length);
	if (is_large && has_feature(file, GDSFS_FEATURE_PASSTHROUGH))
		ask_mount_for_residency(part, &info, job);
	run_job(part, job, false);
	/* A small read finds the end of the file by itself, though perhaps an old one. */
	if (!is_large && fresh && any_is_short(part) && learn_size(file, &info) == 0)
		run_job(part, job, false);
	return 0;
}

/* FUSE tells a daemon of O_APPEND, but takes RWF_APPEND for a write at the size that it knows. */
static int write_through_mount(struct part *part, struct job *job)
{
	struct gdsfs_file *file = part->file;
	bool opened_to_append = file->open_flags & O_APPEND, appends = part->flags & GDSFS_APPEND;
	struct engine_file *view =
		appends && !opened_to_append ? file_view(file, VIEW_APPENDING) : NULL;
	struct stat info;
	int error = appends || opened_to_append ? learn_size(file, &info) : 0;

	use_view(part, view ? view : &file->views[VIEW_OWN]);
	if (!error)
		run_job(part, job, false);
	return error;
}

static int move_own_file(struct part *part, struct job *job)
{
	struct engine_file *backing =
		file_backing(part->file, part->write, part->bytes, part->flags);

	if (!backing)
		return part->write ? write_through_mount(part, job) : read_through_mount(part, job);
	use_view(part, backing);
	return move_by_backing_file(part, job);
}

/* Gives descriptors to those entries from `first` on that the mount lends. Returns the next one. */
static size_t borrow_named(struct part *part, size_t first, struct engine_file *files)
{
	struct gdsfs_lend_files request = {0};
	struct received_fds lent;
	unsigned int taken = 0;
	int error;

	for (size_t used = 0, size; first + request.count < part->count; used += size) {
		const char *name = part->ios[first + request.count]->name;

		size = strlen(name) + 1;
		if (request.count == GDSFS_FILES_MAX || size > GDSFS_NAMES_SIZE - used)
			break;
		memcpy(request.names + used, name, size);
		request.count++;
	}
	if (!request.count)
		return first + 1;
	error = loan_request(part->file->fd, GDSFS_IOC_LEND_FILES, &request, &lent);
	if (error == -EOPNOTSUPP || error == -ESRCH || error == -ENOTSOCK)
		part->file->lends_no_names = true;
	for (uint32_t i = 0; i < request.count && taken < lent.count; i++) {
		if (request.errors[i])
			continue;
		part->ranges[first + i].file = &files[first + i];
		engine_file_init(&files[first + i], lent.fds[taken++], 0);
		files[first + i].no_twins = request.flags & GDSFS_LOAN_NO_DIRECT_IO;
	}
	return first + request.count;
}

/* Leaves the file with a descriptor to close, or with -1. */
static int open_named(const struct gdsfs_file *directory, struct gdsfs_io *io, struct range *range,
		      struct engine_file *file)
{
	struct stat info;

	if (!range->file) {
		int flags = O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;

		engine_file_init(
			file, (int)TEMP_FAILURE_RETRY(openat(directory->fd, io->name, flags)), 0);
		file->no_twins = directory->mounted;
		range->file = file;
	}
	if (file->fd < 0 || fstat(file->fd, &info) < 0)
		return -errno;
	if (!S_ISREG(info.st_mode))
		return S_ISDIR(info.st_mode) ? -EISDIR : -EINVAL;
	io->file_size = (uint64_t)info.st_size;
	range->length = readable_length(&info, range->file_offset, range->length);
	return 0;
}

static int move_named_files(struct part *part, struct job *job)
{
	size_t count = part->count, next = 0;
	struct engine_file *files = calloc(count, sizeof(*files));
	bool sees_cache = true;

	if (!files)
		return -ENOMEM;
	while (next < count && file_lends_names(part->file, count))
		next = borrow_named(part, next, files);
	for (size_t i = 0; i < count; i++) {
		bool is_lent = part->ranges[i].file;
		int error = open_named(part->file, part->ios[i], &part->ranges[i], &files[i]);

		if (error)
			part_end_entry(part, i, error);
		else
			sees_cache &= is_lent || !part->file->mounted;
	}
	part_drop_ended(part);
	run_job(part, job, sees_cache);
	for (struct engine_file *file = files; file < files + count; file++) {
		engine_file_release(file);
		close_fd(&file->fd);
	}
	free(files);
	return 0;
}

void by_engine_run(struct part *part)
{
	uint64_t started_ns = now_ns();
	struct job job = {0};
	int error = 0;

	if (!part->file)
		run_job(part, &job, true);
	else if (part->file->is_directory)
		error = move_named_files(part, &job);
	else
		error = move_own_file(part, &job);
	part->in_process = true;
	take_results(part, &job.outcome, error, started_ns);
}
