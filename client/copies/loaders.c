/* Marks go by CPU, so that ranks which are bound to CPUs of their own do not count each other. */
#include "client/copies/loaders.h"

/* The driver takes this long for a tensor of 200 MB. */
#define MARK_LIFE_MS 50

void loaders_mark(struct loaders *loaders, unsigned int cpu, uint32_t name, uint64_t at_ns)
{
	loaders->marks[cpu % CPU_SETSIZE] = (uint64_t)name << 32 | (uint32_t)(at_ns / NS_PER_MS);
}

static bool is_fresh(uint64_t mark, uint64_t at_ns)
{
	return mark && (uint32_t)(at_ns / NS_PER_MS + 1 - mark) <= MARK_LIFE_MS;
}

unsigned int loaders_count(const struct loaders *loaders, const cpu_set_t *cpus, uint64_t at_ns)
{
	unsigned int count = 0, left = (unsigned int)CPU_COUNT(cpus);
	uint32_t names[CPU_SETSIZE];

	for (unsigned int cpu = 0; left; cpu++) {
		uint64_t mark = loaders->marks[cpu];
		unsigned int seen = 0;

		left -= CPU_ISSET(cpu, cpus);
		if (!CPU_ISSET(cpu, cpus) || !is_fresh(mark, at_ns))
			continue;
		names[count] = (uint32_t)(mark >> 32);
		while (names[seen] != names[count])
			seen++;
		count += seen == count;
	}
	return count;
}
