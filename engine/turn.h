/*
 * Large cached jobs take turns at starting chunks. One alone fills the link, while eight at once
 * reach 0.6 of it: their threads crowd the CPUs, and their chunks the CPU's cache.
 */
#ifndef GDSFS_ENGINE_TURN_H
#define GDSFS_ENGINE_TURN_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct turn {
	_Atomic(const void *) holder; /* written under the lock */
	pthread_mutex_t lock;	      /* guards all that follows */
	uint64_t ends_ns;
	TAILQ_HEAD(, turn_waiter) waiters;
};

void turn_init(struct turn *turn);
/*
 * Returns whether it is `job`'s turn; with `wait`, once it is. The next in line takes over when a
 * turn's time is up, so a holder that is stuck keeps nobody waiting.
 */
bool turn_take(struct turn *turn, const void *job, bool wait);
/* Ends the turn early, if it is `job`'s. */
void turn_pass(struct turn *turn, const void *job);

#endif
