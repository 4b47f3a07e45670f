/* Keeps the start time of each driver call in progress. */
#include "engine/cuda/watch.h"

#include "engine/base/util.h"

#include <stdatomic.h>

/* Calls beyond this many go unwatched, which is safe: the watched ones are stuck too. */
#define WATCHED_CALLS 128
#define UNWATCHED (-1)

static bool watching;
static _Atomic uint64_t started_ns[WATCHED_CALLS];

void watch_start(void)
{
	watching = true;
}

int watch_begin(void)
{
	uint64_t now;

	if (!watching)
		return UNWATCHED;
	now = now_ns();
	for (int ticket = 0; ticket < WATCHED_CALLS; ticket++) {
		uint64_t vacant = 0;

		if (!atomic_load_explicit(&started_ns[ticket], memory_order_relaxed) &&
		    atomic_compare_exchange_strong(&started_ns[ticket], &vacant, now))
			return ticket;
	}
	return UNWATCHED;
}

void watch_end(int ticket)
{
	if (ticket != UNWATCHED)
		atomic_store_explicit(&started_ns[ticket], 0, memory_order_relaxed);
}

uint64_t watch_longest_ns(void)
{
	uint64_t now = now_ns(), oldest = now;

	for (int ticket = 0; ticket < WATCHED_CALLS; ticket++) {
		uint64_t started = atomic_load(&started_ns[ticket]);

		if (started)
			oldest = min_u64(oldest, started);
	}
	return now - oldest;
}
