/* When copies are left to the driver because the CPUs are crowded. */
#include "client/copies/crowding.h"
#include "client/copies/loaders.h"
#include "engine/base/machine.h"
#include "engine/base/user_table.h"
#include "tests/copies/copies.h"

#include <pthread.h>
#include <sched.h>

/* Notes `count` reads of 6 ms, the last ending at 1 s. Returns the pause after that, in ms. */
static uint64_t pause_after(struct crowding *crowding, unsigned int count, struct usage used)
{
	used.at_ns = NS_PER_S;
	crowding->paused_until_ns = NS_PER_S;
	while (count--)
		crowding_note(crowding, &(struct usage){.at_ns = NS_PER_S - 6 * NS_PER_MS}, &used);
	return (crowding->paused_until_ns - NS_PER_S) / NS_PER_MS;
}

CASE(only_slow_reads_that_lacked_a_cpu_bring_a_pause, ON_HOST)
{
	const struct usage crowded = {.queued_ns = 4 * NS_PER_MS, .served_bytes = 16 * MIB};
	const struct usage fast = {.queued_ns = 4 * NS_PER_MS, .served_bytes = 50 * MIB};
	const struct usage from_disk = {.queued_ns = NS_PER_MS, .served_bytes = 16 * MIB};
	struct crowding crowding = {0};

	expect_equal(pause_after(&crowding, 9, fast), 0);
	expect_equal(pause_after(&crowding, 9, from_disk), 0);
	expect_equal(pause_after(&crowding, 1, crowded), 0);
	expect_equal(pause_after(&crowding, 1, crowded), 250);
	expect_equal(pause_after(&crowding, 2, crowded), 500);
	expect_equal(pause_after(&crowding, 20, crowded), 1000);
	note("after one good read");
	expect_equal(pause_after(&crowding, 1, fast), 0);
	expect_equal(pause_after(&crowding, 2, crowded), 250);
}

CASE(each_recent_loader_on_the_same_cpus_counts_once, ON_HOST)
{
	struct loaders *loaders = scratch_memory(sizeof(*loaders));
	/* The marks' clock wraps within this. */
	uint64_t now = (UINT64_C(1) << 32) * NS_PER_MS + 10 * NS_PER_MS;
	cpu_set_t cpus;

	CPU_ZERO(&cpus);
	for (int cpu = 8; cpu < 16; cpu++)
		CPU_SET(cpu, &cpus);
	expect_equal(loaders_count(loaders, &cpus, now), 0);
	loaders_mark(loaders, 8, 101, now - 20 * NS_PER_MS);
	loaders_mark(loaders, 15, 102, now);
	note("one that has moved, one on other CPUs, and one that has ended");
	loaders_mark(loaders, 9, 101, now);
	loaders_mark(loaders, 7, 103, now);
	loaders_mark(loaders, 10, 104, now - NS_PER_S);
	expect_equal(loaders_count(loaders, &cpus, now), 2);
	expect_equal(loaders_count(loaders, &cpus, now + NS_PER_S), 0);
}

static void *spin(void *stop)
{
	while (!*(atomic_bool *)stop)
		continue;
	return NULL;
}

static bool gets_verdict(const char *mapping, uint64_t length, enum verdict verdict)
{
	uint64_t before = copies_with(verdict), deadline_ns = now_ns() + 30 * NS_PER_S;

	while (copies_with(verdict) == before && now_ns() < deadline_ns)
		expect_copy(mapping, length, VERDICT_IGNORED);
	return copies_with(verdict) > before;
}

CASE(copies_go_to_the_driver_while_the_cpus_are_crowded, ON_GPU | BY_NAME)
{
	static pthread_t threads[3 * CPU_SETSIZE];
	static atomic_bool stop;
	struct file *file = file_create(16 * MIB);
	const char *mapping = map_file(file, MAP_PRIVATE);
	cpu_set_t cpus;
	bool paused;

	expect_success(sched_getaffinity(0, sizeof(cpus), &cpus));
	skip_unless(CPU_COUNT(&cpus) >= 8, "needs 8 CPUs");
	expect_copy(mapping, file->size, VERDICT_SERVED);
	for (int i = 0; i < 3 * CPU_COUNT(&cpus); i++)
		expect_equal(pthread_create(&threads[i], NULL, spin, &stop), 0);
	paused = gets_verdict(mapping, file->size, VERDICT_CROWDED);
	stop = true;
	for (int i = 0; i < 3 * CPU_COUNT(&cpus); i++)
		pthread_join(threads[i], NULL);
	expect(paused);
	expect(gets_verdict(mapping, file->size, VERDICT_SERVED));
}

static void mark_a_loader_on_each_cpu(struct loaders *loaders)
{
	for (unsigned int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		loaders_mark(loaders, cpu, cpu + 1, now_ns());
}

CASE(among_many_loaders_only_cached_copies_go_to_the_driver, ON_GPU | BY_NAME)
{
	struct loaders *loaders = user_table_map("loaders", sizeof(*loaders));
	struct file *file = file_create(16 * MIB);
	const char *mapping = map_file(file, MAP_PRIVATE);
	CUdeviceptr to = address_of(buffer_bare(MEMORY_GPU, LARGE)->pointer);

	skip_unless(cpu_allowance() >= 8, "needs 8 CPUs");
	note("the first copy finds out whether the file is resident");
	mark_a_loader_on_each_cpu(loaders);
	expect_verdicts(VERDICT_SERVED, 1, cuMemcpyHtoD(to, mapping, LARGE));
	for (int i = 0; i < 20 && !copies_with(VERDICT_CROWDED); i++) {
		mark_a_loader_on_each_cpu(loaders);
		expect_equal(cuMemcpyHtoD(to, mapping, LARGE), CUDA_SUCCESS);
	}
	expect(copies_with(VERDICT_CROWDED));
	skip_unless(file_evict(file, 8 * MIB), "the filesystem keeps its cache");
	mark_a_loader_on_each_cpu(loaders);
	expect_verdicts(VERDICT_SERVED, 1, cuMemcpyHtoD(to, mapping + 12 * MIB, LARGE));
	note("once they have ended");
	expect(gets_verdict(mapping, LARGE, VERDICT_SERVED));
}
