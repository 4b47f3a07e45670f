/* A call's entries, from their checking to their results. */
#ifndef GDSFS_LIB_BATCH_H
#define GDSFS_LIB_BATCH_H

#include "client/lib/part.h"
#include "engine/base/hash.h"

/* The entries that share a file and a memory. */
struct group {
	struct group_key {
		struct gdsfs_file *file;
		uint64_t base; /* of the allocation */
		struct registration *registration;
		struct device *device;
	} key;
	struct memory memory;
	size_t count;
	uint64_t bytes;
	uint64_t runs; /* stretches of the buffer without a gap, so copies */
	uint64_t run_end;
	bool try_mount;
	uint64_t reasons;
	struct group *leader; /* that has taken this one's entries in, or itself */
	size_t next_slot;     /* in the batch's `order` */
	UT_hash_handle hh;
};

struct batch {
	struct state *state;
	struct engine_lease *lease;
	struct gdsfs_io *ios;
	size_t count;
	bool write;
	uint32_t flags;
	struct canceller *canceller; /* or NULL */
	uint64_t started_ns;

	struct group *groups;	  /* in the order of their first entries */
	struct group first_group; /* most batches have no other */
	struct group **group_of;  /* for each entry; NULL where it was refused */
	struct group *only_entry; /* is group_of for a batch of one */
};

/*
 * Checks the entries and finds their memory, on the application's thread. An entry that is refused
 * gets its error, and the others are left open. If it fails, there is nothing to release.
 */
int batch_prepare(struct batch *batch, struct gdsfs_context *context, struct gdsfs_io *ios,
		  size_t count, bool write, uint32_t flags);
/* Calls `visit` for each GPU whose streams may be using the memory, until it returns an error. */
int batch_each_gpu(struct batch *batch, int (*visit)(struct device *gpu, void *argument),
		   void *argument);
/* Moves the open entries, or ends them with `error` if that is set. Then releases the batch. */
void batch_finish(struct batch *batch, int error, struct gdsfs_result *result);

/* group.c */
int groups_build(struct batch *batch);
/* Chooses each group's way, and merges those that stay in process. */
void groups_decide(struct batch *batch);
void groups_release(struct batch *batch);

#endif
