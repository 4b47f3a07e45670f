/* Makes staging slots, and hands them out in turn. */
#include "engine/staging.h"

#include "engine/base/threads.h"
#include "engine/cuda/driver.h"

#include <errno.h>
#include <linux/mempolicy.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

/* Huge pages are touched and pinned in half the time that cuMemHostAlloc takes. */
#define HUGE_PAGE (2 * MIB)
#define STOP_POLL_NS (50 * NS_PER_MS)

struct waiter {
	pthread_cond_t turn;
	TAILQ_ENTRY(waiter) link;
};

struct staging {
	uint64_t slot_size;
	unsigned int max_slots;
	int numa_node;

	pthread_mutex_t lock; /* guards all that follows */
	/* Last in, first out, so that light use keeps to few slots. */
	SLIST_HEAD(, slot) free_slots;
	unsigned int made;
	unsigned int holders; /* jobs with a slot */
	TAILQ_HEAD(, waiter) waiters;
};

struct slot *slot_create(uint64_t size, int numa_node)
{
	struct slot *slot = calloc(1, sizeof(*slot));
	char *mapping = mmap(NULL, size + HUGE_PAGE, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	uint64_t skip = align_up((uintptr_t)mapping, HUGE_PAGE) - (uintptr_t)mapping;

	if (!slot || mapping == MAP_FAILED) {
		if (mapping != MAP_FAILED)
			munmap(mapping, size + HUGE_PAGE);
		free(slot);
		return NULL;
	}
	slot->bytes = mapping + skip;
	slot->size = size;
	if (skip)
		munmap(mapping, skip);
	munmap(slot->bytes + size, HUGE_PAGE - skip);
	madvise(slot->bytes, size, MADV_HUGEPAGE);
	/* Or a fork would make the pages copy-on-write under the GPU's feet. */
	madvise(slot->bytes, size, MADV_DONTFORK);
	if (numa_node >= 0 && numa_node < 64) {
		unsigned long nodes = 1UL << numa_node;

		syscall(SYS_mbind, slot->bytes, size, MPOL_PREFERRED, &nodes, 8 * sizeof(nodes) + 1,
			0);
	}
	return slot;
}

bool slot_pin(struct slot *slot)
{
	if (slot->state == SLOT_NEW)
		slot->state = CUDA(cuMemHostRegister, slot->bytes, slot->size, 0) == CUDA_SUCCESS
				      ? SLOT_PINNED
				      : SLOT_REFUSED;
	return slot->state == SLOT_PINNED;
}

void slot_destroy(struct slot *slot, bool unpin)
{
	if (!slot)
		return;
	if (unpin && slot->state == SLOT_PINNED)
		CUDA(cuMemHostUnregister, slot->bytes);
	munmap(slot->bytes, slot->size);
	free(slot);
}

struct staging *staging_create(const struct tuning *tuning, int numa_node)
{
	struct staging *staging = calloc(1, sizeof(*staging));

	if (!staging)
		return NULL;
	staging->slot_size = tuning->chunk_size;
	staging->max_slots = (unsigned int)max_u64(tuning->staging_size / tuning->chunk_size, 1);
	staging->numa_node = numa_node;
	pthread_mutex_init(&staging->lock, NULL);
	TAILQ_INIT(&staging->waiters);
	return staging;
}

void staging_destroy(struct staging *staging, bool unpin)
{
	if (!staging)
		return;
	while (!SLIST_EMPTY(&staging->free_slots)) {
		struct slot *slot = SLIST_FIRST(&staging->free_slots);

		SLIST_REMOVE_HEAD(&staging->free_slots, link);
		slot_destroy(slot, unpin);
	}
	pthread_mutex_destroy(&staging->lock);
	free(staging);
}

uint64_t staging_bytes(struct staging *staging)
{
	uint64_t bytes;

	pthread_mutex_lock(&staging->lock);
	bytes = staging->made * staging->slot_size;
	pthread_mutex_unlock(&staging->lock);
	return bytes;
}

/* The caller holds the lock, as for the next two. */
static struct slot *make_slot(struct staging *staging)
{
	struct slot *slot = NULL;

	if (staging->made < staging->max_slots)
		slot = slot_create(staging->slot_size, staging->numa_node);
	staging->made += slot != NULL;
	return slot;
}

static struct slot *take_slot(struct staging *staging)
{
	struct slot *slot = SLIST_FIRST(&staging->free_slots);

	if (!slot)
		return make_slot(staging);
	SLIST_REMOVE_HEAD(&staging->free_slots, link);
	return slot;
}

static void call_next_waiter(struct staging *staging)
{
	if (!TAILQ_EMPTY(&staging->waiters))
		pthread_cond_signal(&TAILQ_FIRST(&staging->waiters)->turn);
}

void staging_warm(struct staging *staging, unsigned int count)
{
	for (;;) {
		struct slot *slot;

		pthread_mutex_lock(&staging->lock);
		slot = staging->made < count ? make_slot(staging) : NULL;
		staging->holders += slot != NULL;
		pthread_mutex_unlock(&staging->lock);
		if (!slot)
			return;
		memset(slot->bytes, 0, slot->size); /* or the driver would, under its lock */
		slot_pin(slot);
		staging_put(staging, slot, 0);
	}
}

bool staging_is_awaited(struct staging *staging)
{
	bool awaited;

	pthread_mutex_lock(&staging->lock);
	awaited = !TAILQ_EMPTY(&staging->waiters);
	pthread_mutex_unlock(&staging->lock);
	return awaited;
}

struct slot *staging_try(struct staging *staging, unsigned int held)
{
	struct slot *slot = NULL;

	pthread_mutex_lock(&staging->lock);
	/* A quarter stays free, so that a newcomer starts at once even beside slow storage. */
	if (TAILQ_EMPTY(&staging->waiters) &&
	    (held + 1) * staging->holders <= staging->max_slots - staging->max_slots / 4)
		slot = take_slot(staging);
	pthread_mutex_unlock(&staging->lock);
	return slot;
}

int staging_wait(struct staging *staging, const atomic_int *stop, struct slot **slot)
{
	struct waiter waiter = {.turn = PTHREAD_COND_INITIALIZER};
	int error = 0;

	pthread_mutex_lock(&staging->lock);
	TAILQ_INSERT_TAIL(&staging->waiters, &waiter, link);
	for (;;) {
		*slot = TAILQ_FIRST(&staging->waiters) == &waiter ? take_slot(staging) : NULL;
		if (*slot)
			break;
		if (!staging->made && TAILQ_FIRST(&staging->waiters) == &waiter)
			error = -ENOMEM;
		else if (stop)
			error = *stop;
		if (error)
			break;
		cond_wait_until(&waiter.turn, &staging->lock, now_ns() + STOP_POLL_NS);
	}
	TAILQ_REMOVE(&staging->waiters, &waiter, link);
	staging->holders += !error;
	call_next_waiter(staging);
	pthread_mutex_unlock(&staging->lock);
	pthread_cond_destroy(&waiter.turn);
	return error;
}

void staging_put(struct staging *staging, struct slot *slot, unsigned int held)
{
	pthread_mutex_lock(&staging->lock);
	SLIST_INSERT_HEAD(&staging->free_slots, slot, link);
	staging->holders -= held == 0;
	call_next_waiter(staging);
	pthread_mutex_unlock(&staging->lock);
}
