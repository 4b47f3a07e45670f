/* What the libFuzzer targets share. */
#ifndef GDSFS_TESTS_FUZZ_H
#define GDSFS_TESTS_FUZZ_H

#include "engine/base/util.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define REQUIRE(condition) ((condition) ? (void)0 : violated(#condition, __FILE__, __LINE__))

_Noreturn static inline void violated(const char *condition, const char *file, int line)
{
	fprintf(stderr, "%s:%d: violated: %s\n", file, line, condition);
	abort();
}

/* The input as a string, to be freed. */
static inline char *string_of(const uint8_t *data, size_t size)
{
	char *text = strndup((const char *)data, size);

	REQUIRE(text);
	return text;
}

static inline bool is_one_line(const char *text)
{
	for (; *text; text++)
		if ((unsigned char)*text < ' ')
			return false;
	return true;
}

/*
 * Random bytes would never pass a check of reserved fields. So a struct starts as zeros, and each
 * four bytes of input set one byte of it: its offset in two, its value, and a count of repeats.
 */
static inline void apply_patches(void *target, size_t target_size, const uint8_t *data, size_t size)
{
	for (; size >= 4; data += 4, size -= 4) {
		size_t offset = (data[0] | (size_t)data[1] << 8) % target_size;

		memset((char *)target + offset, data[2],
		       min_u64(data[3] % 8 + 1, target_size - offset));
	}
}

#endif
