/* Finds out what a pointer points to, and how a mount's worker could reach it. */
#ifndef GDSFS_LIB_MEMORY_H
#define GDSFS_LIB_MEMORY_H

#include "client/lib/context.h"

/* An allocation. Ordinary host memory is one, with a base and size of 0. */
struct memory {
	uint64_t base, size;
	struct device *device; /* that moves its bytes */
	struct device *gpu;    /* whose streams may be using it; NULL for ordinary host memory */
	int ordinal;	       /* of that GPU, if the memory is on it, or GDSFS_HOST */
	int memfd;	       /* or -1 */
	bool shareable;
	unsigned long long id; /* the driver's, which is never used again */
};

/* Makes no context, and never loads or starts the driver. Returns 0, -ENODEV or -EFAULT. */
int memory_describe(struct state *state, struct engine *engine, uint64_t address, uint64_t length,
		    struct memory *memory);
/* Names shareable memory, from its base, as the ioctls do. */
int memory_export(const struct memory *memory, struct gdsfs_buffer *buffer);

/* Waits for the stream's work. A stream that is being captured gets -EOPNOTSUPP. */
int memory_wait_for_stream(struct device *gpu, void *stream);
/* False if the driver has not been started, or a default stream has no context to belong to. */
bool stream_exists(void *stream);
/* The GPU's context must be current. Returns 1 if it is being captured, 0, or -errno. */
int stream_is_captured(void *stream);

/* Starts the driver. */
int gpu_by_ordinal(int ordinal, CUdevice *device);

#endif
