/* Knows which threads may be reading the last page of a file, and waits for them. */
#include "fs/tree/tail_readers.h"

#include "fs/calls/call.h"
#include "fs/tree/grace_period.h"
#include "fs/tree/notify.h"

/* How long a thread counts as a reader after its request, and a file as followed after it grew. */
#define MEMORY_NS (3 * NS_PER_S)

/* Call it with the lock. Returns TAIL_READERS_MAX if there is no room. */
static size_t find_place(struct tail_readers *readers, pid_t thread, uint64_t now)
{
	size_t oldest = 0;

	for (size_t i = 0; i < readers->count; i++) {
		if (readers->threads[i] == thread)
			return i;
		if (readers->until_ns[i] < readers->until_ns[oldest])
			oldest = i;
	}
	if (readers->count < TAIL_READERS_MAX)
		return readers->count++;
	if (readers->until_ns[oldest] < now || getpgid(readers->threads[oldest]) < 0)
		return oldest;
	return TAIL_READERS_MAX;
}

void tail_readers_note(struct tail_readers *readers)
{
	pid_t thread = call_current()->thread;
	uint64_t now = now_ns();
	size_t place;

	pthread_mutex_lock(&readers->lock);
	place = find_place(readers, thread, now);
	if (place < TAIL_READERS_MAX) {
		readers->threads[place] = thread;
		readers->until_ns[place] = now + MEMORY_NS;
	} else {
		readers->crowded_until_ns = now + MEMORY_NS;
	}
	pthread_mutex_unlock(&readers->lock);
}

bool tail_is_followed(const struct node *node)
{
	uint64_t until_ns = node->followed_until_ns;

	return until_ns && now_ns() < until_ns;
}

/* Makes readers known from now on. Returns whether any thread could read unseen until now. */
static bool start_following(const struct tail_readers *readers, struct mount *mount,
			    struct node *node)
{
	bool was_followed = tail_is_followed(node);

	if (!readers->files)
		return false;
	node->followed_until_ns = now_ns() + MEMORY_NS;
	if (!was_followed)
		notify_attributes(mount, node);
	return !was_followed;
}

static void await_threads(struct tail_readers *readers, bool has_unseen)
{
	pid_t threads[TAIL_READERS_MAX];
	uint64_t now = now_ns();
	size_t count = 0;

	pthread_mutex_lock(&readers->lock);
	has_unseen |= now < readers->crowded_until_ns;
	for (size_t i = 0; i < readers->count; i++)
		if (now < readers->until_ns[i])
			threads[count++] = readers->threads[i];
	pthread_mutex_unlock(&readers->lock);
	if (count || has_unseen)
		grace_period_await(threads, count, has_unseen, call_current()->uid);
}

void tail_readers_await(struct tail_readers *readers, struct mount *mount, struct node *node,
			uint64_t dropped_fills)
{
	uint64_t fills = readers->fills;

	pthread_mutex_lock(&readers->awaiting);
	if (readers->settled_fills < fills) {
		await_threads(readers, start_following(readers, mount, node));
		readers->settled_fills = max_u64(readers->settled_fills, dropped_fills);
	}
	pthread_mutex_unlock(&readers->awaiting);
}
