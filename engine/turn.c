/* Hands a turn round in the order of asking. */
#include "engine/turn.h"

#include "engine/base/threads.h"
#include "engine/base/util.h"

/* About 200 MB on a PCIe 5 link: six fillings of the pipeline. */
#define TURN_NS (4 * NS_PER_MS)

struct turn_waiter {
	pthread_cond_t called;
	TAILQ_ENTRY(turn_waiter) link;
};

void turn_init(struct turn *turn)
{
	turn->holder = NULL;
	pthread_mutex_init(&turn->lock, NULL);
	TAILQ_INIT(&turn->waiters);
}

/* The caller holds the lock, as for the next one. */
static void call_next(struct turn *turn)
{
	if (!TAILQ_EMPTY(&turn->waiters))
		pthread_cond_signal(&TAILQ_FIRST(&turn->waiters)->called);
}

static void wait_in_line(struct turn *turn)
{
	struct turn_waiter waiter = {.called = PTHREAD_COND_INITIALIZER};

	TAILQ_INSERT_TAIL(&turn->waiters, &waiter, link);
	while (TAILQ_FIRST(&turn->waiters) != &waiter)
		pthread_cond_wait(&waiter.called, &turn->lock);
	while (turn->holder && now_ns() < turn->ends_ns)
		cond_wait_until(&waiter.called, &turn->lock, turn->ends_ns);
	TAILQ_REMOVE(&turn->waiters, &waiter, link);
	pthread_cond_destroy(&waiter.called);
	call_next(turn);
}

bool turn_take(struct turn *turn, const void *job, bool wait)
{
	bool taken;

	if (turn->holder == job || (turn->holder && !wait))
		return turn->holder == job;
	pthread_mutex_lock(&turn->lock);
	taken = wait || (!turn->holder && TAILQ_EMPTY(&turn->waiters));
	if (wait)
		wait_in_line(turn);
	if (taken) {
		turn->holder = job;
		turn->ends_ns = now_ns() + TURN_NS;
	}
	pthread_mutex_unlock(&turn->lock);
	return taken;
}

void turn_pass(struct turn *turn, const void *job)
{
	if (turn->holder != job)
		return;
	pthread_mutex_lock(&turn->lock);
	if (turn->holder == job) {
		turn->holder = NULL;
		call_next(turn);
	}
	pthread_mutex_unlock(&turn->lock);
}
