/*
 * What one read has staged for the next: bytes of a file that follow its range, in slots that
 * outlast the job. A device has one such store, which one job at a time may use.
 *
 * The bytes are good while the file's size and times stay the same. That is certain only on some
 * filesystems, and only if nobody had the file open for writing when those were noted.
 */
#ifndef GDSFS_ENGINE_AHEAD_H
#define GDSFS_ENGINE_AHEAD_H

#include "engine/plan.h"
#include "engine/staging/pool.h"

#include <sys/queue.h>

struct staged_block {
	struct pinned_pages pages;
	struct slot slot;
	TAILQ_ENTRY(staged_block) link;
};

/* All zero is an empty one. */
struct ahead {
	atomic_bool is_taken; /* its taker owns the rest */
	struct stat file;     /* that was read last, as it was then */
	uint64_t read_end;    /* of that read */
	enum {
		CHANGES_UNASKED,
		CHANGES_SHOW,
		CHANGES_MAY_HIDE
	} changes;
	TAILQ_HEAD(block_list, staged_block) blocks; /* by offset */
};

/*
 * Takes the store for a read of the range, and drops whatever is outdated or of no use to it.
 * Returns false if another job has it, or if the range does not lie within its file.
 */
bool ahead_take(struct ahead *ahead, struct staging *staging, const struct range *range);
/* Drops what the read has passed, and lets the next job take the store. */
void ahead_put(struct ahead *ahead, struct staging *staging, const struct range *range);
/* Gives all slots back, unless a job has the store. */
void ahead_clear(struct ahead *ahead, struct staging *staging);

/* The rest is for the taker. */

/* What to stage during the read, up to `lead` bytes past it. Its length is often 0. */
struct range ahead_plan(struct ahead *ahead, const struct range *range, uint64_t lead);
/* Takes over a slot that has `length` bytes from that offset. */
void ahead_keep(struct ahead *ahead, struct staging *staging, struct slot slot, uint64_t offset,
		uint64_t length);
/* Gives back the blocks that end at or before the offset. */
void ahead_drop_before(struct ahead *ahead, struct staging *staging, uint64_t offset);
/* The block that has the byte, or NULL. */
struct staged_block *ahead_find(const struct ahead *ahead, uint64_t offset);

#endif
