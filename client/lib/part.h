/* A batch is moved in parts: entries of one file and one memory, that go the same way. */
#ifndef GDSFS_LIB_PART_H
#define GDSFS_LIB_PART_H

#include "client/lib/registry.h"

#include <errno.h>

/* Lets another thread stop a batch. */
struct canceller {
	atomic_int stop;
	pthread_mutex_t lock;
	LIST_HEAD(, mount_call) calls; /* the ioctls in flight; guarded by `lock` */
};

/* Returns once every ioctl in flight has been told. */
void canceller_stop(struct canceller *canceller);

/*
 * An entry is open while its error is EINPROGRESS, and its `bytes` say how far it has come. So one
 * way can take over from another.
 */
struct part {
	struct state *state;
	struct gdsfs_file *file; /* a directory, if the entries have names */
	struct gdsfs_io **ios;
	size_t count;
	bool write;
	uint32_t flags;		     /* of the call, completed by the settings */
	struct canceller *canceller; /* or NULL */
	const struct memory *memory;
	struct registration *registration; /* or NULL */
	/* If the entries may lie in several allocations: the batch's entries, and the group of
	 * each. */
	const struct gdsfs_io *entries;
	struct group *const *group_of;
	bool try_mount;
	bool is_step; /* of a stream-ordered transfer, which reports itself as a whole */

	struct outcome outcome;
	uint64_t in_process_bytes;
	bool in_process;
};

static inline bool is_open(const struct gdsfs_io *io)
{
	return io->error == EINPROGRESS;
}

/* Ends the entries that are still open. */
void part_fail(struct part *part, int error);
/* Moves every entry, by the mount if it is to be tried and else here. */
void part_run(struct part *part);

/*
 * mount.c: leaves entries open if the mount cannot serve them, and returns why: -errno, with the
 * reason noted in the outcome. With a registration, it calls no CUDA.
 */
int part_by_mount(struct part *part);
/* GDSFS_REASON_NONE for no error, or for one that this process would meet as well. */
enum gdsfs_reason reason_of_refusal(const struct gdsfs_file *file, int error);
/* local.c: on this process's engine. For host memory, it calls no CUDA. */
void part_in_process(struct part *part);

/* Checks the caller's flags, and adds those that the settings imply. */
int complete_flags(const struct state *state, bool write, uint32_t *flags);
/* Whether only the mount will do. */
bool needs_mount(const struct gdsfs_file *file, uint32_t flags);
/* The least that is worth an ioctl on this file. */
uint64_t mount_threshold(const struct state *state, const struct gdsfs_file *file, bool registered);

#endif
