/* Spreads numbered pieces of work over threads. */
#include "tests/bench/parallel.h"

#include "engine/base/util.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

struct loop {
	parallel_work *work;
	void *argument;
	uint64_t count;
	atomic_uint_fast64_t next_piece;
	atomic_uint next_thread;
	atomic_int error;
};

unsigned int parallel_cpus(void)
{
	cpu_set_t allowed;

	if (sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
		return 1;
	return (unsigned int)min_u64((uint64_t)CPU_COUNT(&allowed), PARALLEL_MAX);
}

static void take_pieces(struct loop *loop, unsigned int thread)
{
	while (!loop->error) {
		uint64_t piece = loop->next_piece++;
		int error;

		if (piece >= loop->count)
			return;
		error = loop->work(loop->argument, thread, piece);
		if (error)
			loop->error = error;
	}
}

static void *helper_main(void *argument)
{
	struct loop *loop = argument;

	take_pieces(loop, ++loop->next_thread);
	return NULL;
}

int parallel_for(unsigned int threads, uint64_t count, parallel_work *work, void *argument)
{
	struct loop loop = {.work = work, .argument = argument, .count = count};
	uint64_t wanted = min_u64(min_u64(threads, PARALLEL_MAX), count);
	pthread_t helpers[PARALLEL_MAX];
	unsigned int started = 0;

	while (started + 1 < wanted && !pthread_create(&helpers[started], NULL, helper_main, &loop))
		started++;
	take_pieces(&loop, 0);
	while (started)
		pthread_join(helpers[--started], NULL);
	return loop.error;
}
