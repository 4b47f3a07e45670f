/* Pauses the serving of copies among many loaders, and after reads that lacked a CPU. */
#include "client/copies/crowding.h"

#include "client/copies/loaders.h"
#include "engine/base/fd.h"
#include "engine/base/machine.h"
#include "engine/base/user_table.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* The driver copies from a mapping at 4 to 8 GB/s. */
#define DRIVER_BYTES_PER_NS 6
/* One lost time slice says little. */
#define CROWDED_MIN_NS (8 * NS_PER_MS)
/* Pauses double, so that a burst of other work costs little, and so does trying again. */
#define PAUSE_MIN_NS (250 * NS_PER_MS)
#define PAUSE_MAX_NS (1 * NS_PER_S)
/* With fewer CPUs the engine has few threads to lose, and is often as slow without any crowd. */
#define CPUS_MIN 8
/* With two CPUs for each process, the engine at best matches the driver. */
#define CPUS_PER_LOADER 3

static struct crowding own;
static _Atomic uint64_t served_bytes;
static bool may_pause;
static cpu_set_t cpus;
static unsigned int allowance;
static struct loaders *loaders;
static uint32_t name; /* not the pid, which containers repeat */

void crowding_note(struct crowding *crowding, const struct usage *before, const struct usage *after)
{
	uint64_t took_ns = after->at_ns - before->at_ns;
	bool slow = after->served_bytes - before->served_bytes < DRIVER_BYTES_PER_NS * took_ns;

	crowding->was_slow = slow;
	/* A read that waits for storage is slow too, but its thread never waits for a CPU. */
	if (!slow || after->queued_ns < before->queued_ns + took_ns / 4) {
		crowding->crowded_ns = 0;
		if (!slow)
			crowding->pause_ns = 0;
		return;
	}
	crowding->crowded_ns += took_ns;
	if (crowding->crowded_ns < CROWDED_MIN_NS)
		return;
	crowding->crowded_ns = 0;
	crowding->pause_ns = clamp_u64(2 * crowding->pause_ns, PAUSE_MIN_NS, PAUSE_MAX_NS);
	crowding->paused_until_ns = after->at_ns + crowding->pause_ns;
}

static void decide_whether_to_pause(void)
{
	allowance = cpu_allowance();
	may_pause = strcmp(secure_getenv("GDSFS_COPIES") ?: "", "always") != 0 &&
		    sched_getaffinity(0, sizeof(cpus), &cpus) == 0 && allowance >= CPUS_MIN &&
		    (loaders = user_table_map("loaders", sizeof(*loaders)));
	name = (uint32_t)now_ns();
}

static bool has_many_rivals(uint64_t now)
{
	loaders_mark(loaders, (unsigned int)sched_getcpu(), name, now);
	return loaders_count(loaders, &cpus, now) * CPUS_PER_LOADER > allowance;
}

bool crowding_pauses(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, decide_whether_to_pause);
	return may_pause && (has_many_rivals(now_ns()) || now_ns() < own.paused_until_ns);
}

/* The second number of schedstat, or 0 where the kernel keeps none. */
static uint64_t queued_ns(void)
{
	char text[64];
	bool found = read_text("/proc/thread-self/schedstat", text, sizeof(text)) > 0;

	return found ? strtoull(text + strcspn(text, " "), NULL, 10) : 0;
}

/* To look takes microseconds, so it is done only after a slow read. */
struct usage crowding_begin_read(void)
{
	return (struct usage){now_ns(), may_pause && own.was_slow ? queued_ns() : 0, served_bytes};
}

void crowding_end_read(const struct usage *before, uint64_t bytes)
{
	uint64_t served = atomic_fetch_add(&served_bytes, bytes) + bytes;
	struct usage after = {now_ns(), before->queued_ns ? queued_ns() : 0, served};

	crowding_note(&own, before, &after);
}
