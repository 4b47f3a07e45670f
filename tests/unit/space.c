/* How cached chunks share staging slots, and give them up. */
#include "engine/run.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define SLOTS 4
#define SLOT_SIZE (4 * MIB)

static struct job job;
static struct run run;

static int start_run(void **state)
{
	struct tuning tuning = {.chunk_size = SLOT_SIZE, .staging_size = SLOTS * SLOT_SIZE};
	struct engine *engine = engine_create(&tuning, NULL, NULL);

	(void)state;
	assert_non_null(engine);
	run = (struct run){.engine = engine, .device = engine_host(engine), .job = &job};
	return lane_take(run.device, &run.lane);
}

static int end_run(void **state)
{
	(void)state;
	assert_int_equal(run.slots_held, 0);
	lane_put(run.device, run.lane);
	engine_destroy(run.engine);
	return 0;
}

static int give(struct chunk *chunk)
{
	*chunk = (struct chunk){.run = &run, .route = &route_staged};
	return space_give(&run, chunk);
}

static void chunks_fill_one_slot_without_overlap(void **state)
{
	static struct chunk chunks[SLOT_PARTS];
	uint64_t part_size = SLOT_SIZE / SLOT_PARTS, taken = 0;

	(void)state;
	for (size_t i = 0; i < SLOT_PARTS; i++) {
		uint64_t place;

		assert_int_equal(give(&chunks[i]), 0);
		space_pick(&chunks[i]);
		place = (uint64_t)(chunks[i].bytes - chunks[0].slot->bytes);
		assert_true(place < SLOT_SIZE && place % part_size == 0);
		taken |= 1U << place / part_size;
	}
	assert_int_equal(taken, (1U << SLOT_PARTS) - 1);
	assert_int_equal(run.slots_held, 1);
	for (size_t i = 0; i < SLOT_PARTS; i++)
		space_take_back(&run, &chunks[i]);
}

static void *wait_for_slot(void *slot)
{
	staging_wait(run.device->staging, NULL, (struct slot **)slot);
	return NULL;
}

static void a_job_lets_its_slot_drain_while_another_waits(void **state)
{
	static struct chunk first, second;
	struct staging *staging = run.device->staging;
	struct slot *others[SLOTS] = {0};
	pthread_t newcomer;

	(void)state;
	assert_int_equal(give(&first), 0);
	for (size_t i = 1; i < SLOTS; i++)
		assert_int_equal(staging_wait(staging, NULL, &others[i]), 0);
	assert_int_equal(pthread_create(&newcomer, NULL, wait_for_slot, (void *)&others[0]), 0);
	while (!staging_is_awaited(staging))
		sched_yield();
	assert_int_equal(give(&second), -EAGAIN);
	space_take_back(&run, &first);
	pthread_join(newcomer, NULL);
	for (size_t i = 0; i < SLOTS; i++) {
		assert_non_null(others[i]);
		staging_put(staging, others[i], 0);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(chunks_fill_one_slot_without_overlap, start_run,
						end_run),
		cmocka_unit_test_setup_teardown(a_job_lets_its_slot_drain_while_another_waits,
						start_run, end_run),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
