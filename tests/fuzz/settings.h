/* What must hold after any attempt to read settings. */
#ifndef GDSFS_TESTS_FUZZ_SETTINGS_H
#define GDSFS_TESTS_FUZZ_SETTINGS_H

#include "fs/config/file.h"
#include "tests/fuzz/fuzz.h"

/* The default asks the machine for its memory, which would take most of each run. */
uint64_t __wrap_memory_limit(void);

uint64_t __wrap_memory_limit(void) /* NOLINT(misc-definitions-in-headers): one user a program */
{
	return 64 * GIB;
}

/* A failure has a message. A success, written as .gdsfs/config is, reads back as the same. */
static inline void check_outcome(struct draft *draft, int error)
{
	char *text, value[VALUE_TEXT_SIZE], reread[VALUE_TEXT_SIZE];
	struct draft *copy;
	size_t size;
	FILE *out;

	if (error) {
		REQUIRE(*draft->error && is_one_line(draft->error));
		return;
	}
	REQUIRE(draft_finish(draft) == 0);
	copy = draft_create();
	out = open_memstream(&text, &size);
	draft_describe(draft, out);
	fclose(out);
	REQUIRE(file_apply_text(copy, "/copy", text, size) == 0);
	for (size_t i = 0; i < option_count; i++) {
		value_format(&option_table[i], &draft->config, value);
		value_format(&option_table[i], &copy->config, reread);
		REQUIRE(strcmp(value, reread) == 0);
	}
	free(text);
	draft_destroy(copy);
}

#endif
