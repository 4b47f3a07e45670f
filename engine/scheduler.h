/*
 * One GPU's budget of staging bytes and threads, or that of host memory, and each job's share.
 *
 * What storage can hold up, staging memory and waiting threads, is shared by file: a file takes no
 * more than it leaves free, and its jobs divide that evenly. So a stuck file never takes it all.
 * What only needs the CPUs and the link is shared evenly by the jobs that are making progress.
 */
#ifndef GDSFS_ENGINE_SCHEDULER_H
#define GDSFS_ENGINE_SCHEDULER_H

#include "engine/base/identity.h"
#include "engine/base/tuning.h"
#include "engine/copiers.h"
#include "engine/staging/pool.h"

/* The weight of all the chunks that it takes to keep the CPUs and the link busy. */
#define FULL_WEIGHT 4096

struct scheduler;
/* Only its job's thread may use a share. */
struct share;

/* `tuning` has every choice made. With `may_poll`, its threads leave a CPU free. Starts none. */
struct scheduler *scheduler_create(const struct tuning *tuning, bool may_poll);
/* No job may be running. Takes NULL. */
void scheduler_destroy(struct scheduler *scheduler);

/* Returns NULL without memory. */
struct share *scheduler_join(struct scheduler *scheduler, struct file_key file);
/* The jobs that are making progress on cached data, or 1. */
unsigned int share_active_jobs(const struct share *share);
/* For a job that has claimed nothing yet: whether any other is active. */
bool share_has_company(const struct share *share);
/* The threads that copy for this job, its own included, if the active jobs share them evenly. */
unsigned int share_threads(const struct share *share);
/* It must hold nothing any more. */
void share_leave(struct share *share);

/* What a chunk needs from the budget, and then holds. */
struct claim {
	unsigned int weight;	 /* 0 if it waits on storage */
	struct staging *staging; /* NULL if it needs no slot */
	uint64_t size;
	uint64_t least;	  /* the size that it accepts rather than wait */
	struct slot slot; /* out */
};

/* Returns 0, or -EAGAIN if the job must first release something. */
int share_try_claim(struct share *share, struct claim *claim);
/* For a job that holds nothing: waits its turn. Returns 0, -ENOMEM, or *stop if that is set. */
int share_await_claim(struct share *share, struct claim *claim, const atomic_int *stop);
/* Takes a zeroed claim too. */
void share_release(struct share *share, struct claim *claim);

enum runner {
	RUN_HERE,
	RUN_ON_COPIER, /* it only needs a CPU */
	RUN_ON_WAITER, /* it waits on storage */
};

/* Embed it in the chunk. */
struct work {
	void (*run)(struct work *work);
	struct queued_task queued;
	struct work *next; /* in the list that share_collect returns */

	/* The scheduler's own. */
	struct share *share;
	enum runner runner;
};

/* Work that gets no other thread runs on this one, so it never waits behind another job's. */
void share_start(struct share *share, struct work *work, enum runner runner, uint64_t bytes);
/* Returns the work that has ended since the last call, as a list. */
struct work *share_collect(struct share *share);
/*
 * Passes the time when the job has had nothing to do for `idle_ns`: runs some of its work, or
 * polls, or sleeps until work ends, `fd` is readable or `timeout_ns` is over. `fd` may be -1.
 * Unless it `helps`, it runs only work that the copiers seem unable to take.
 */
void share_wait(struct share *share, bool helps, uint64_t idle_ns, int fd, uint64_t timeout_ns);

#endif
