/*
 * Buffers of every kind of memory. Each has a model of what it should hold, and is compared with it
 * whole, so that every byte outside a transfer is a guard byte.
 */
#ifndef GDSFS_SUPPORT_BUFFER_H
#define GDSFS_SUPPORT_BUFFER_H

#include "tests/support/check.h"

#include <gdsfs/ioctl.h>

enum memory {
	MEMORY_MEMFD,
	MEMORY_HEAP,
	MEMORY_PINNED,
	MEMORY_GPU,
	MEMORY_POOL,	/* stream-ordered */
	MEMORY_VIRTUAL, /* mapped piece by piece, as expandable segments are */
	MEMORY_MANAGED,
};

/* MEMORY_MEMFD or MEMORY_GPU, as the running case is on the host or the GPU. */
extern enum memory test_memory;

struct buffer {
	enum memory memory;
	char *pointer;
	uint64_t size;
	char *model;
	struct gdsfs_buffer name; /* for the ioctls; zero if the memory cannot be shared */
};

/* Fills memory with bytes that depend on their offset, and on the seed. */
void pattern_fill(void *bytes, uint64_t size, uint64_t seed, uint64_t offset);
/* One that no other call in the process, or in another, returns. */
uint64_t fresh_seed(void);
/* Fails with the place of the first difference. */
#define expect_same_bytes(actual, expected, size) \
	check_bytes(__FILE__, __LINE__, #actual, 0, actual, expected, size)

/* Buffers last until the end of the case. A bare one is untouched, and has no model. */
struct buffer *buffer_of(enum memory memory, uint64_t size);
struct buffer *buffer_bare(enum memory memory, uint64_t size);
/* Two allocations, of which the second starts where the first ends. */
void buffers_adjacent(enum memory memory, uint64_t size, struct buffer *pair[2]);
/* Of test_memory. */
struct buffer *buffer_create(uint64_t size);
void buffer_free(struct buffer *buffer);

/* Gives a range new bytes, in the buffer and the model. */
void buffer_scramble(struct buffer *buffer, uint64_t at, uint64_t length);
/* These copy out of the memory and into it, and wait for no stream of the test. */
void buffer_load(const struct buffer *buffer, uint64_t at, void *bytes, uint64_t length);
void buffer_store(const struct buffer *buffer, uint64_t at, const void *bytes, uint64_t length);
/* Accepts whatever a range holds now, after a transfer that failed. */
void buffer_adopt(struct buffer *buffer, uint64_t at, uint64_t length);
/* Whether the first bytes of the buffer differ from the model. */
bool buffer_is_touched(const struct buffer *buffer);

#define expect_buffer(buffer) check_buffer(__FILE__, __LINE__, buffer)
void check_buffer(const char *file, int line, const struct buffer *buffer);
void check_bytes(const char *file, int line, const char *what, uint64_t base, const void *actual,
		 const void *expected, uint64_t size);

#endif
