/*
 * The kernel hands requests out in order, but to several threads, and a later one may be listed as
 * a call first. The intake knows which threads may have a request in hand that is not listed yet.
 */
#ifndef GDSFS_CALLS_INTAKE_H
#define GDSFS_CALLS_INTAKE_H

#include <pthread.h>
#include <sys/queue.h>

struct intake {
	pthread_mutex_t lock;
	LIST_HEAD(, receiver) receivers;
};

/* Each thread that takes requests calls these, first and last. */
void intake_join(struct intake *intake);
void intake_leave(struct intake *intake);
/* And these before it waits for a request, and once that is listed or the wait has failed. */
void intake_begin(void);
void intake_end(void);

/* Returns once every request that the kernel has handed out is listed. Call it after intake_end. */
void intake_await(struct intake *intake);

#endif
