/* The bytes of the benchmarks' files: each 8-byte word is a function of its offset. */
#ifndef GDSFS_BENCH_PATTERN_H
#define GDSFS_BENCH_PATTERN_H

#include <stdbool.h>
#include <stdint.h>

/* Odd, so that no two words of a file are equal. */
#define PATTERN_STEP UINT64_C(0x9E3779B97F4A7C15)

/* Offsets, lengths and addresses are multiples of 8 throughout. */
static inline uint64_t pattern_word(uint64_t offset)
{
	return (offset / 8 + 1) * PATTERN_STEP;
}

static inline void pattern_fill(void *bytes, uint64_t length, uint64_t offset)
{
	uint64_t *words = bytes;
	uint64_t word = pattern_word(offset);

	for (uint64_t i = 0; i < length / 8; i++, word += PATTERN_STEP)
		words[i] = word;
}

static inline bool pattern_matches(const void *bytes, uint64_t length, uint64_t offset)
{
	const uint64_t *words = bytes;
	uint64_t word = pattern_word(offset);
	uint64_t difference = 0;

	for (uint64_t i = 0; i < length / 8; i++, word += PATTERN_STEP)
		difference |= words[i] ^ word;
	return !difference;
}

#endif
