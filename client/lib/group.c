/* Sorts a batch's entries by file and memory, and chooses which go by the mount. */
#include "client/lib/batch.h"

#include <stdlib.h>

/* From another process, a copy this small waits 2.4 ms for a time slice on a busy GPU. */
#define SMALL_COPY (32 * KIB)
/* From this many on, the mount's opens or reads save more than its ioctl costs. */
#define MANY_NAMES 4
#define MANY_RANGES 32

static int check_entry(const struct batch *batch, const struct gdsfs_io *io)
{
	if (!io->file || io->file->context != batch->state->context || io->reserved ||
	    (io->name && batch->write))
		return -EINVAL;
	if (range_overflows(io->offset, io->length) ||
	    range_overflows((uintptr_t)io->buffer, io->length))
		return -EOVERFLOW;
	if (io->name)
		return io->file->is_directory ? 0 : -ENOTDIR;
	return file_check_access(io->file, batch->write);
}

/* Ordinary host memory has no bounds to go by, so each such entry is asked about. */
static bool belongs_to(const struct group *group, const struct gdsfs_io *io)
{
	struct interval within = {group->memory.base, group->memory.size};

	if (group->key.registration)
		within = group->key.registration->interval;
	return group->key.file == io->file && (uintptr_t)io->buffer >= within.address &&
	       range_fits((uintptr_t)io->buffer - within.address, io->length, within.length);
}

static struct group *add_group(struct batch *batch, const struct group_key *key,
			       const struct memory *memory)
{
	struct group *group = batch->groups ? malloc(sizeof(*group)) : &batch->first_group;

	if (!group)
		return NULL;
	*group = (struct group){.key = *key, .memory = *memory, .leader = group};
	if (batch->count <= 1)
		return batch->groups = group;
	HASH_ADD(hh, batch->groups, key, sizeof(*key), group);
	if (hash_was_added(group))
		return group;
	if (group != &batch->first_group)
		free(group);
	return NULL;
}

static int find_group(struct batch *batch, const struct gdsfs_io *io, struct group **found)
{
	struct engine *engine = batch->lease->engine;
	struct memory memory = {.device = engine_host(engine), .ordinal = GDSFS_HOST, .memfd = -1};
	struct group_key key = {.file = io->file};
	struct group *group = NULL;
	int error = io->length ? memory_describe(batch->state, engine, (uintptr_t)io->buffer,
						 io->length, &memory)
			       : 0;

	if (error)
		return error;
	key.base = memory.base;
	key.device = memory.device;
	if (memory.shareable && io->file->mounted)
		key.registration =
			registry_find(batch->state, &memory, (uintptr_t)io->buffer, io->length);
	if (batch->count > 1)
		HASH_FIND(hh, batch->groups, &key, sizeof(key), group);
	*found = group ? group : add_group(batch, &key, &memory);
	if (group || !*found) {
		registration_put(key.registration);
		return *found ? 0 : -ENOMEM;
	}
	file_adopt(batch->state, io->file);
	file_hold(io->file);
	return 0;
}

int groups_build(struct batch *batch)
{
	struct group *last = NULL;

	batch->group_of = batch->count > 1 ? calloc(batch->count, sizeof(struct group *))
					   : &batch->only_entry;
	if (!batch->group_of)
		return -ENOMEM;
	for (size_t i = 0; i < batch->count; i++) {
		struct gdsfs_io *io = &batch->ios[i];
		struct group *group = last;
		int error = check_entry(batch, io);

		if (!error && !(last && belongs_to(last, io)))
			error = find_group(batch, io, &group);
		io->bytes = 0;
		io->file_size = 0;
		io->error = error ? -error : EINPROGRESS;
		if (error)
			continue;
		group->count++;
		group->bytes += min_u64(io->length, INT64_MAX - group->bytes);
		group->runs += (uintptr_t)io->buffer != group->run_end;
		group->run_end = (uintptr_t)io->buffer + io->length;
		batch->group_of[i] = last = group;
	}
	return 0;
}

static bool is_worth_the_mount(const struct batch *batch, const struct group *group)
{
	const struct gdsfs_file *file = group->key.file;
	bool passthrough = has_feature(file, GDSFS_FEATURE_PASSTHROUGH);

	if (file->is_directory && group->count >= MANY_NAMES)
		return true;
	if (!passthrough && group->count >= MANY_RANGES)
		return true;
	return group->bytes >= mount_threshold(batch->state, file, group->key.registration) &&
	       (!passthrough || group->runs <= 1 || group->bytes / group->runs > SMALL_COPY);
}

static uint64_t needed_feature(const struct batch *batch, const struct group *group)
{
	if (group->key.file->is_directory)
		return GDSFS_FEATURE_FILES;
	if (group->count > 1)
		return GDSFS_FEATURE_BATCH;
	return batch->write ? GDSFS_FEATURE_WRITE : GDSFS_FEATURE_READ;
}

static enum gdsfs_reason why_not_the_mount(const struct batch *batch, const struct group *group)
{
	const struct gdsfs_file *file = group->key.file;

	if (!file->mounted)
		return GDSFS_REASON_NOT_MOUNTED;
	if (!has_feature(file, needed_feature(batch, group)))
		return GDSFS_REASON_WORKER_UNAVAILABLE;
	if (!needs_mount(file, batch->flags) && !is_worth_the_mount(batch, group))
		return GDSFS_REASON_SMALL_REQUEST;
	return group->memory.shareable ? GDSFS_REASON_NONE : GDSFS_REASON_UNSHAREABLE;
}

static bool stay_together(const struct group *a, const struct group *b)
{
	return a->key.file == b->key.file && a->key.device == b->key.device &&
	       !a->bytes == !b->bytes;
}

void groups_decide(struct batch *batch)
{
	struct group *leader = NULL;

	for (struct group *group = batch->groups; group; group = group->hh.next) {
		enum gdsfs_reason reason = why_not_the_mount(batch, group);
		bool asked_here = batch->flags & GDSFS_IN_PROCESS;

		group->try_mount = reason == GDSFS_REASON_NONE && !asked_here && group->bytes;
		if (group->try_mount)
			continue;
		/* One job over many allocations keeps the pipeline full. */
		if (leader && stay_together(leader, group)) {
			group->leader = leader;
			leader->count += group->count;
		} else {
			leader = group;
		}
		if (!asked_here && group->bytes)
			leader->reasons |= UINT64_C(1) << reason;
	}
}

void groups_release(struct batch *batch)
{
	struct group *group = batch->groups;

	if (batch->count > 1) {
		HASH_CLEAR(hh, batch->groups);
		free((void *)batch->group_of);
	}
	while (group) {
		struct group *next = group->hh.next;

		registration_put(group->key.registration);
		file_drop(batch->state, group->key.file);
		if (group != &batch->first_group)
			free(group);
		group = next;
	}
}
