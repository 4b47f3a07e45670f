/* Random numbers that a seed repeats. */
#ifndef GDSFS_SUPPORT_RANDOM_H
#define GDSFS_SUPPORT_RANDOM_H

#include <stdint.h>
#include <stdlib.h>

/* `*state` starts as a seed. */
static inline uint64_t random_below(uint64_t *state, uint64_t limit)
{
	*state = *state * 6364136223846793005 + 1442695040888963407;
	return ((*state ^ (*state >> 29)) * 0xbf58476d1ce4e5b9 >> 11) % limit;
}

static inline uint64_t test_seed(void)
{
	const char *text = getenv("TEST_SEED");

	return text && *text ? strtoull(text, NULL, 0) : 1;
}

#endif
