/* Counts the user's processes that are making mapped copies on the same CPUs. */
#ifndef GDSFS_COPIES_LOADERS_H
#define GDSFS_COPIES_LOADERS_H

#include "engine/base/util.h"

#include <sched.h>
#include <stdatomic.h>

/* All zero is an empty one. A change of this layout needs a new name for it in crowding.c. */
struct loaders {
	_Atomic uint64_t marks[CPU_SETSIZE]; /* who began a copy on each CPU last, and when */
};

/* `name` tells the process from others. */
void loaders_mark(struct loaders *loaders, unsigned int cpu, uint32_t name, uint64_t at_ns);
/* Those that have marked one of the CPUs lately. */
unsigned int loaders_count(const struct loaders *loaders, const cpu_set_t *cpus, uint64_t at_ns);

#endif
