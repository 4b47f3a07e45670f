/*
 * Gives a job's chunks their staging memory.
 *
 * Cached chunks are small, so several share a slot: making and pinning slots is most of what a
 * process's first read costs. Such a chunk is only promised a part at first. The thread that reads
 * it then picks one that its own CPU wrote last, and so still has in its cache.
 */
#include "engine/run.h"

#include <errno.h>
#include <sched.h>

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

static void put_slot(struct run *run, struct slot *slot)
{
	staging_put(run->device->staging, slot, --run->slots_held);
}

static unsigned int parts_in_slot(const struct run *run)
{
	const struct tuning *tuning = &run->engine->tuning;

	return (unsigned int)min_u64(tuning->chunk_size / cached_chunk_size(tuning), SLOT_PARTS);
}

int space_give(struct run *run, struct chunk *chunk)
{
	struct slot *slot;
	int error;

	if (!is_quick(chunk->route, chunk->waits)) {
		error = take_slot(run, &chunk->slot);
		chunk->bytes = error ? NULL : chunk->slot->bytes;
		return error;
	}
	/* A slot goes back only once all its parts are idle, which in a steady flow is never. */
	if (run->spare_parts && staging_is_awaited(run->device->staging))
		return -EAGAIN;
	if (!run->spare_parts) {
		error = take_slot(run, &slot);
		if (error)
			return error;
		pthread_mutex_lock(&run->lane->lock);
		SLIST_INSERT_HEAD(&run->shared_slots, slot, link);
		pthread_mutex_unlock(&run->lane->lock);
		run->spare_parts = parts_in_slot(run);
	}
	run->spare_parts--;
	chunk->shares_slot = true;
	return 0;
}

/* This CPU's latest part, or else the one that its CPU is least likely to miss. */
static bool suits_better(const struct slot_part *part, const struct slot_part *other, int cpu)
{
	if ((part->cpu == cpu) != (other->cpu == cpu))
		return part->cpu == cpu;
	return part->cpu == cpu ? part->used_ns > other->used_ns : part->used_ns < other->used_ns;
}

void space_pick(struct chunk *chunk)
{
	struct run *run = chunk->run;
	unsigned int parts = parts_in_slot(run);
	int cpu = sched_getcpu();
	struct slot *slot;

	if (!chunk->shares_slot)
		return;
	pthread_mutex_lock(&run->lane->lock);
	SLIST_FOREACH(slot, &run->shared_slots, link)
	{
		for (struct slot_part *part = slot->parts; part < slot->parts + parts; part++) {
			if (!part->busy && (!chunk->part || suits_better(part, chunk->part, cpu))) {
				chunk->slot = slot;
				chunk->part = part;
			}
		}
	}
	*chunk->part = (struct slot_part){.busy = true, .cpu = cpu, .used_ns = now_ns()};
	pthread_mutex_unlock(&run->lane->lock);
	chunk->bytes = chunk->slot->bytes + (uint64_t)(chunk->part - chunk->slot->parts) *
						    cached_chunk_size(&run->engine->tuning);
	/* The kernel's own first touch would hold the mmap lock while it clears a huge page. */
	*(volatile char *)chunk->bytes = 0;
}

static bool is_in_use(const struct slot *slot)
{
	for (unsigned int i = 0; i < SLOT_PARTS; i++)
		if (slot->parts[i].busy)
			return true;
	return false;
}

/* Unlinks a slot that no chunk uses or has been promised. The caller holds the lane's lock. */
static struct slot *take_unneeded(struct run *run)
{
	struct slot *slot;

	if (run->spare_parts < parts_in_slot(run))
		return NULL;
	SLIST_FOREACH(slot, &run->shared_slots, link)
	{
		if (!is_in_use(slot)) {
			SLIST_REMOVE(&run->shared_slots, slot, slot, link);
			run->spare_parts -= parts_in_slot(run);
			break;
		}
	}
	return slot;
}

void space_take_back(struct run *run, const struct chunk *chunk)
{
	struct slot *slot;

	if (!chunk->shares_slot) {
		if (chunk->slot)
			put_slot(run, chunk->slot);
		return;
	}
	run->spare_parts++;
	pthread_mutex_lock(&run->lane->lock);
	if (chunk->part)
		chunk->part->busy = false;
	while ((slot = take_unneeded(run)))
		put_slot(run, slot);
	pthread_mutex_unlock(&run->lane->lock);
}
