/* What became of a copy, and the counts that a program's processes share with `gdsfs run`. */
#ifndef GDSFS_COPIES_VERDICT_H
#define GDSFS_COPIES_VERDICT_H

#include "engine/base/util.h"

#include <stdatomic.h>

/* Below this the driver's own copy is as fast. */
#define COPY_MIN (1 * MIB)

/* Zero also means that a check has found nothing against serving. */
enum verdict {
	VERDICT_SERVED,
	VERDICT_NOT_MAPPED,
	VERDICT_PINNED,
	VERDICT_SMALL,
	VERDICT_NARROW,
	VERDICT_CHANGED_PAGES,
	VERDICT_DELETED,
	VERDICT_SEVERAL_MAPPINGS,
	VERDICT_PAST_END,
	VERDICT_UNOPENED,
	VERDICT_OVERLAY,
	VERDICT_NO_PROC,
	VERDICT_TARGET,
	VERDICT_CAPTURED,
	VERDICT_STREAM,
	VERDICT_BAD_SETTINGS,
	VERDICT_READ_FAILED,
	VERDICT_CROWDED,
	VERDICT_COUNT,
	VERDICT_IGNORED = VERDICT_COUNT, /* not from host memory, or the driver is not usable */
};

struct verdict_text {
	const char *name;
	const char *cause;
	const char *remedy; /* empty if there is nothing to gain */
};

extern const struct verdict_text verdict_texts[VERDICT_COUNT];

/* Holds the path of `gdsfs run`'s descriptor for a memfd of this name, with a struct summary. */
#define SUMMARY_VARIABLE "GDSFS_SUMMARY"
#define SUMMARY_NAME "gdsfs-summary-1"

struct summary {
	struct {
		_Atomic uint64_t copies, bytes;
	} counts[VERDICT_COUNT];
	atomic_bool has_error;
	char error[256]; /* libgdsfs's text for its first failure */
};

#endif
