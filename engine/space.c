/*
 * Gives a job's chunks their staging memory. Cached chunks are small, so several share a slot:
 * making and pinning slots is most of what a process's first read costs.
 */
#include "engine/run.h"

#include <errno.h>

static int take_slot(struct run *run, struct slot **slot)
{
	uint64_t asked_ns;
	int error;

	if (run->slots_held) {
		*slot = staging_try(run->device->staging, run->slots_held);
		error = *slot ? 0 : -EAGAIN;
	} else {
		asked_ns = now_ns();
		error = staging_wait(run->device->staging, run->begun ? run->job->stop : NULL,
				     slot);
		run->job->outcome.queued_ns += now_ns() - asked_ns;
	}
	run->slots_held += !error;
	return error;
}

/* No part of a slot is given twice, so each goes back to the pool soon, for others to have. */
int space_give(struct run *run, struct chunk *chunk)
{
	uint64_t size = cached_chunk_size(&run->engine->tuning);
	bool shares = is_quick(chunk->route, chunk->waits);

	if (shares && run->shared_slot && run->shared_used + size <= run->shared_slot->size) {
		chunk->slot = run->shared_slot;
		chunk->bytes = chunk->slot->bytes + run->shared_used;
		run->shared_used += size;
	} else {
		int error = take_slot(run, &chunk->slot);

		if (error)
			return error;
		chunk->bytes = chunk->slot->bytes;
		if (shares) {
			run->shared_slot = chunk->slot;
			run->shared_used = size;
		}
	}
	chunk->slot->chunks++;
	return 0;
}

void space_take_back(struct run *run, const struct chunk *chunk)
{
	if (!chunk->slot || --chunk->slot->chunks)
		return;
	if (chunk->slot == run->shared_slot)
		run->shared_slot = NULL;
	staging_put(run->device->staging, chunk->slot, --run->slots_held);
}
