/*
 * The harness of the C test programs that bats suites run against a mount:
 *
 *   PROGRAM [--host | --gpu] GROUP|CASE...
 *
 * A group is a source file's name. A failed check ends the process, from any thread, and a new one
 * goes on with the next case.
 */
#ifndef GDSFS_SUPPORT_CASES_H
#define GDSFS_SUPPORT_CASES_H

#include "tests/support/check.h"

#define ON_HOST 1U
#define ON_GPU 2U
#define ON_BOTH (ON_HOST | ON_GPU) /* it runs twice */
#define BY_NAME 4U		   /* not with its group: it needs a mount or process of its own */
#define DOUBLE_ONLY 8U

struct test_case {
	const char *file;
	const char *name;
	unsigned int flags;
	void (*run)(void);
	struct test_case *next;
};

void case_add(struct test_case *test);
void case_skipped(const char *why);
/* Starts the case's time limit anew, for a long loop on a GPU that other suites share. */
void case_progressed(void);

#define CASE(name, flags)                                                            \
	static void name(void);                                                      \
	__attribute__((constructor)) static void add_##name(void)                    \
	{                                                                            \
		static struct test_case test = {__FILE__, #name, flags, name, NULL}; \
		case_add(&test);                                                     \
	}                                                                            \
	static void name(void)

#define skip_unless(condition, why)        \
	do {                               \
		if (!(condition)) {        \
			case_skipped(why); \
			return;            \
		}                          \
	} while (0)

#endif
