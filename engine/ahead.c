/* Keeps staged blocks of one version of one file, and says how far to stage. */
#include "engine/ahead.h"

#include "engine/base/writers.h"

#include <fcntl.h>
#include <stdlib.h>

/* Small tensors lie between the large ones, and are not read through the engine. */
#define GAP_MAX (2 * MIB)

static uint64_t end_of(const struct staged_block *block)
{
	return block->pages.offset + block->pages.length;
}

void ahead_drop_before(struct ahead *ahead, struct staging *staging, uint64_t offset)
{
	struct staged_block *block = TAILQ_FIRST(&ahead->blocks), *next;

	for (; block && end_of(block) <= offset; block = next) {
		next = TAILQ_NEXT(block, link);
		TAILQ_REMOVE(&ahead->blocks, block, link);
		staging_return(staging, &block->slot);
		free(block);
	}
}

static bool follows_last_read(const struct ahead *ahead, const struct range *range)
{
	return ahead->read_end && range->file_offset - ahead->read_end <= GAP_MAX;
}

bool ahead_take(struct ahead *ahead, struct staging *staging, const struct range *range)
{
	struct stat file;

	if (ahead->is_taken || fstat(range->file->fd, &file) < 0 ||
	    !range_fits(range->file_offset, range->length, (uint64_t)file.st_size) ||
	    atomic_exchange(&ahead->is_taken, true))
		return false;
	if (!is_same_key(file_key_of(&file), file_key_of(&ahead->file)) ||
	    !same_version(&file, &ahead->file)) {
		ahead->file = file;
		ahead->changes = CHANGES_UNASKED;
		ahead->read_end = 0;
	}
	ahead_drop_before(ahead, staging,
			  follows_last_read(ahead, range) ? range->file_offset : UINT64_MAX);
	if (TAILQ_EMPTY(&ahead->blocks))
		TAILQ_INIT(&ahead->blocks);
	return true;
}

void ahead_put(struct ahead *ahead, struct staging *staging, const struct range *range)
{
	ahead->read_end = range->file_offset + range->length;
	ahead_drop_before(ahead, staging, ahead->read_end);
	ahead->is_taken = false;
}

void ahead_clear(struct ahead *ahead, struct staging *staging)
{
	if (atomic_exchange(&ahead->is_taken, true))
		return;
	ahead_drop_before(ahead, staging, UINT64_MAX);
	ahead->is_taken = false;
}

/*
 * In this order: once the times' tick is over and the file has no writer, whoever changes it must
 * first open it, and then sets new times before any byte. The lease is held only for that look.
 */
static bool changes_will_show(struct ahead *ahead, int fd)
{
	/* Devices share descriptors, and the end of one's lease would set another's to SIGIO. */
	static atomic_bool is_looking;

	if (ahead->changes == CHANGES_UNASKED && times_are_settled(&ahead->file) &&
	    !atomic_exchange(&is_looking, true)) {
		bool is_safe = stores_set_times(fd) && lease_against_writers(fd) == 0 &&
			       fcntl(fd, F_SETLEASE, F_UNLCK) == 0;

		is_looking = false;
		ahead->changes = is_safe ? CHANGES_SHOW : CHANGES_MAY_HIDE;
	}
	return ahead->changes == CHANGES_SHOW;
}

struct range ahead_plan(struct ahead *ahead, const struct range *range, uint64_t lead)
{
	const struct staged_block *last = TAILQ_LAST(&ahead->blocks, block_list);
	uint64_t read_end = range->file_offset + range->length;
	uint64_t start = max_u64(read_end, last ? end_of(last) : 0);
	/* The lead grows over a few reads, so that none takes much longer for it. */
	uint64_t end = min_u64(min_u64(read_end + lead, start + 2 * range->length),
			       (uint64_t)ahead->file.st_size);
	int fd = range->file->fd;
	bool stages = follows_last_read(ahead, range) && start + PIECE_MIN <= end &&
		      changes_will_show(ahead, fd) &&
		      residency_sample(fd, end - PIECE_MIN, PIECE_MIN);

	return (struct range){range->file, start, .length = stages ? end - start : 0};
}

void ahead_keep(struct ahead *ahead, struct staging *staging, struct slot slot, uint64_t offset,
		uint64_t length)
{
	struct staged_block *block = length && slot_pin(&slot) ? malloc(sizeof(*block)) : NULL;
	struct staged_block *before = TAILQ_LAST(&ahead->blocks, block_list);

	if (!block) {
		staging_return(staging, &slot);
		return;
	}
	*block = (struct staged_block){{slot.bytes, offset, length}, .slot = slot};
	while (before && before->pages.offset > offset)
		before = TAILQ_PREV(before, block_list, link);
	if (before)
		TAILQ_INSERT_AFTER(&ahead->blocks, before, block, link);
	else
		TAILQ_INSERT_HEAD(&ahead->blocks, block, link);
}

struct staged_block *ahead_find(const struct ahead *ahead, uint64_t offset)
{
	struct staged_block *block = TAILQ_LAST(&ahead->blocks, block_list);

	if (!block || offset >= end_of(block))
		return NULL;
	TAILQ_FOREACH(block, &ahead->blocks, link)
		if (offset < end_of(block))
			break;
	return block && offset >= block->pages.offset ? block : NULL;
}
