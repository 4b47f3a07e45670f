/* Counts transfers for the context, reports those done in process to their mount, and logs. */
#ifndef GDSFS_LIB_ACCOUNT_H
#define GDSFS_LIB_ACCOUNT_H

#include "client/lib/file.h"

/* Nothing here calls CUDA. */

/* One call of the application's. */
struct call_record {
	const struct gdsfs_io *first;
	size_t count;
	bool write;
	const struct outcome *outcome;
	uint64_t in_process_bytes;
	bool in_process;
	uint64_t started_ns;
};

void account_call(struct state *state, const struct call_record *call);
/* One job of this process's engine. The mount hears of it within a second's use, or at close. */
void account_job(struct gdsfs_file *file, const uint8_t *gpu_uuid, bool write,
		 const struct outcome *outcome, uint64_t started_ns);
void account_flush(struct gdsfs_file *file);

#endif
