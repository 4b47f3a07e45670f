/* Cases that take system calls which no common command makes. Each runs in an empty directory. */
#ifndef GDSFS_TESTS_FS_CASES_H
#define GDSFS_TESTS_FS_CASES_H

#include "tests/fs/check.h"

#include <limits.h>

struct fs_case {
	const char *name;
	void (*run)(void);
};

/* Each ends with an empty row. */
extern const struct fs_case file_cases[], name_cases[], lock_cases[], race_cases[], content_cases[],
	growth_cases[], append_cases[], right_cases[], stuck_cases[];

struct path {
	char text[PATH_MAX];
};

/* The name's path in the other view of the directory: the backing one, or a second mount. */
struct path other_view(const char *name);
#define BEHIND(name) (other_view(name).text)

_Noreturn void skip(const char *why);

#endif
