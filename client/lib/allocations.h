/* The memory that gdsfs_buffer_alloc has handed out. */
#ifndef GDSFS_LIB_ALLOCATIONS_H
#define GDSFS_LIB_ALLOCATIONS_H

#include "client/lib/memory.h"

/* Fills in `memory` if the host address is in one. Returns -EFAULT if the range runs out of it. */
int allocations_describe(struct state *state, uint64_t address, uint64_t length,
			 struct memory *memory);
void allocations_destroy(struct state *state);

#endif
