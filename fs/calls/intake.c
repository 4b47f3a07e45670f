/* Counts each thread's waits for a request. */
#include "fs/calls/intake.h"

#include "engine/base/util.h"
#include "fs/base/mount.h"

#include <unistd.h>

#define FIRST_PAUSE_US 10
#define LONGEST_PAUSE_US 1000

struct receiver {
	pthread_t thread;
	_Atomic uint64_t steps; /* odd between intake_begin and intake_end */

	/* Guarded by the lock of the intake. */
	uint64_t awaited; /* its steps when the wait began */
	LIST_ENTRY(receiver) link;
};

static _Thread_local struct receiver self;

void intake_join(struct intake *intake)
{
	self.thread = pthread_self();
	pthread_mutex_lock(&intake->lock);
	LIST_INSERT_HEAD(&intake->receivers, &self, link);
	pthread_mutex_unlock(&intake->lock);
}

void intake_leave(struct intake *intake)
{
	pthread_mutex_lock(&intake->lock);
	LIST_REMOVE(&self, link);
	pthread_mutex_unlock(&intake->lock);
}

void intake_begin(void)
{
	self.steps++;
}

void intake_end(void)
{
	self.steps++;
}

/* Only waking a thread shows that it has no request. A signal just before its wait is lost. */
static bool wake_awaited(const struct intake *intake)
{
	const struct receiver *receiver;
	bool is_any = false;

	LIST_FOREACH(receiver, &intake->receivers, link) {
		if (receiver->awaited % 2 && receiver->steps == receiver->awaited) {
			pthread_kill(receiver->thread, WAKE_SIGNAL);
			is_any = true;
		}
	}
	return is_any;
}

void intake_await(struct intake *intake)
{
	struct receiver *receiver;

	pthread_mutex_lock(&intake->lock);
	LIST_FOREACH(receiver, &intake->receivers, link)
		receiver->awaited = receiver->steps;
	for (unsigned int pause_us = FIRST_PAUSE_US; wake_awaited(intake);
	     pause_us = (unsigned int)min_u64(UINT64_C(2) * pause_us, LONGEST_PAUSE_US))
		usleep(pause_us);
	pthread_mutex_unlock(&intake->lock);
}
