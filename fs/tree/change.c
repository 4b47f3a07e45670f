/* Orders writes and write-backs, and drops the pages that a write has outdated. */
#include "fs/tree/change.h"

#include "fs/tree/tree.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Before Linux 6.16 a write-back can still be on its way when its page has been dropped. */
#define STALE_LIFE_NS (2 * NS_PER_S)
/* How long a cached write waits for its pages to be dropped, if it may be holding one, or not. */
#define LOCKED_PAGE_PATIENCE_NS (20 * NS_PER_MS)
#define DROP_PATIENCE_NS NS_PER_S
/* A raise of the size that takes this long has done its work, and waits for the truncation. */
#define RAISE_PATIENCE_NS (100 * NS_PER_MS)

/*
 * Beside a mapping, writes to the same bytes take turns too. Or the first could end last, and mark
 * as outdated a store that has followed the second.
 */
static bool conflicts(const struct change *earlier, const struct change *later)
{
	bool overlaps = spans_overlap(earlier->claimed, later->claimed);

	if (earlier->kind == CHANGE_WRITE_BACK || later->kind == CHANGE_WRITE_BACK)
		return overlaps && earlier->kind != later->kind;
	if (is_ioctl_append(earlier) || is_ioctl_append(later))
		return true;
	if (later->kind == CHANGE_EDIT && later->inode->node->may_be_cached)
		return true;
	return earlier->call->abandoned || (overlaps && later->inode->node->mappable_writers);
}

/* Call it with the lock. */
static bool must_wait(const struct change *change)
{
	const struct change *earlier = TAILQ_FIRST(&change->inode->cache.changes);

	while (earlier != change && (earlier->released || !conflicts(earlier, change)))
		earlier = TAILQ_NEXT(earlier, link);
	return earlier != change;
}

/* Call it with the lock, which it drops meanwhile. Nothing else tells that an edit has ended. */
static void await_edits(struct open_inode *inode)
{
	struct node *node = inode->node;

	while (node->may_be_cached && node->edits != node->edits_awaited) {
		uint16_t edits = node->edits;

		pthread_mutex_unlock(&inode->cache.lock);
		notify_await_lock(inode->mount, node);
		pthread_mutex_lock(&inode->cache.lock);
		node->edits_awaited = edits;
	}
}

int change_begin(struct change *change, struct mount *mount, struct node *node,
		 enum change_kind kind, struct span span)
{
	struct cache_state *cache;

	*change = (struct change){.inode = open_inode_get(mount, node),
				  .call = call_current(),
				  .kind = kind,
				  .claimed = span};
	if (!change->inode)
		return -ENOMEM;
	cache = &change->inode->cache;
	pthread_mutex_lock(&cache->lock);
	if (kind == CHANGE_TRANSFER)
		await_edits(change->inode);
	node->edits += kind == CHANGE_EDIT;
	TAILQ_INSERT_TAIL(&cache->changes, change, link);
	while (must_wait(change))
		pthread_cond_wait(&cache->changed, &cache->lock);
	if (kind != CHANGE_WRITE_BACK)
		ioctl_appends_delimit(change);
	pthread_mutex_unlock(&cache->lock);
	if (!change->call->abandoned)
		return 0;
	change_end(change);
	return -EINTR;
}

/* Call it with the lock. What a write has marked stays until it has dropped its pages. */
static void expire_marks(struct cache_state *cache, uint64_t now)
{
	const struct change *change;

	TAILQ_FOREACH(change, &cache->changes, link)
		if (change->marked_ns)
			now = min_u64(now, change->marked_ns);
	stale_expire(&cache->stale, now - min_u64(now, STALE_LIFE_NS));
}

void change_mark(struct change *change, struct span span)
{
	struct cache_state *cache = &change->inode->cache;
	uint64_t now;

	change->written = span_join(change->written, span);
	if (!change->inode->node->may_be_cached)
		return;
	pthread_mutex_lock(&cache->lock);
	now = now_ns();
	if (!change->marked_ns)
		change->marked_ns = now;
	stale_add(&cache->stale, span, now);
	expire_marks(cache, now);
	pthread_mutex_unlock(&cache->lock);
}

void change_release(struct change *change)
{
	struct cache_state *cache = &change->inode->cache;

	pthread_mutex_lock(&cache->lock);
	change->released = true;
	pthread_cond_broadcast(&cache->changed);
	pthread_mutex_unlock(&cache->lock);
}

void change_end(struct change *change)
{
	struct cache_state *cache = &change->inode->cache;

	pthread_mutex_lock(&cache->lock);
	TAILQ_REMOVE(&cache->changes, change, link);
	pthread_cond_broadcast(&cache->changed);
	pthread_mutex_unlock(&cache->lock);
	open_inode_put(change->inode);
	change->inode = NULL;
}

/* The file reaches `size`, and the kernel will know by itself that it reaches `kernel_size`. */
static void settle(const struct change *change, uint64_t size, uint64_t kernel_size)
{
	struct open_inode *inode = change->inode;
	struct node *node = inode->node;

	if (node->may_be_cached)
		notify_drop(inode->mount, node, change->written);
	if (size > node->known_size)
		cache_admit_size(inode->mount, node, size);
	if (size > kernel_size && !node->may_be_cached)
		notify_size(inode->mount, node, size);
}

void change_end_write(struct change *change, uint64_t end, bool appended)
{
	settle(change, appended ? size_or_zero(change->inode) : end, end);
	change_end(change);
}

static bool is_exposed(struct change *change)
{
	struct cache_state *cache = &change->inode->cache;
	bool exposed;

	pthread_mutex_lock(&cache->lock);
	exposed = !span_is_empty(change->exposed);
	pthread_mutex_unlock(&cache->lock);
	return exposed;
}

static void end_exposure(struct change *change)
{
	struct open_inode *inode = change->inode;

	pthread_mutex_lock(&inode->cache.lock);
	await_edits(inode);
	change->written = span_join(change->written, change->exposed);
	change->exposed = (struct span){0};
	pthread_mutex_unlock(&inode->cache.lock);
}

void change_end_transfer(struct change *change)
{
	/* The reply to an edit could undo the raise, also for a file that is not cached. */
	if (is_ioctl_append(change))
		notify_await_lock(change->inode->mount, change->inode->node);
	settle(change, size_or_zero(change->inode), 0);
	while (is_exposed(change)) {
		end_exposure(change);
		settle(change, size_or_zero(change->inode), 0);
	}
	notify_attributes(change->inode->mount, change->inode->node);
	if (is_ioctl_append(change))
		ioctl_append_await_writers(change);
	change_end(change);
}

static void settle_cached_write(struct errand *errand)
{
	struct cached_write *write = container_of(errand, struct cached_write, errand);
	struct cache_state *cache = &write->change.inode->cache;
	uint64_t end = write->end;

	settle(&write->change, write->appended ? size_or_zero(write->change.inode) : end, end);
	pthread_mutex_lock(&cache->lock);
	cache->late_drops--;
	pthread_mutex_unlock(&cache->lock);
	change_end(&write->change);
	free(write);
}

/*
 * Call it with the lock. The kernel unlocks a page before it sends the write, so the page can be
 * dropped and read anew, with the old bytes. And it appends at its own idea of the file's end.
 */
static bool pages_are_right(const struct cached_write *write, bool landed_elsewhere)
{
	const struct open_inode *inode = write->change.inode;

	return write->end == write->span.end && !landed_elsewhere &&
	       write->span.start <= inode->node->known_size &&
	       !spans_overlap(inode->cache.filled, write->span);
}

/*
 * If the write ends inside a page that was not cached, the kernel keeps that locked until the
 * reply, and nothing tells the daemon so. Hence another thread drops the pages, and the reply waits
 * only so long for it. Reads wait for all of it.
 */
static void drop_pages_aside(struct cached_write *write)
{
	struct open_inode *inode =
		open_inode_get(write->change.inode->mount, write->change.inode->node);
	bool may_hold_page =
		write->span.end % page_size() || write->span.end - write->span.start < page_size();
	uint64_t deadline_ns =
		now_ns() + (may_hold_page ? LOCKED_PAGE_PATIENCE_NS : DROP_PATIENCE_NS);

	change_mark(&write->change, write->span);
	change_release(&write->change);
	call_spawn(call_current(), RANK_PAGE_WAIT, &write->errand, settle_cached_write);
	pthread_mutex_lock(&inode->cache.lock);
	while (inode->cache.late_drops &&
	       cond_wait_until(&inode->cache.changed, &inode->cache.lock, deadline_ns))
		continue;
	pthread_mutex_unlock(&inode->cache.lock);
	open_inode_put(inode);
}

void change_end_cached_write(struct cached_write *write)
{
	struct open_inode *inode = write->change.inode;
	struct cache_state *cache = &inode->cache;
	bool landed_elsewhere = write->appended && size_or_zero(inode) != write->span.end;
	uint64_t known = inode->node->known_size;
	bool is_right;

	/* The kernel has filled the last page, but a reader may hold one that was dropped. */
	if (write->end > known)
		tail_readers_await(&inode->tail_readers, inode->mount, inode->node, 0);
	pthread_mutex_lock(&cache->lock);
	is_right = pages_are_right(write, landed_elsewhere);
	cache->fills++;
	cache_hint_stores(inode);
	cache->filled = (struct span){0};
	if (is_right)
		stale_remove(&cache->stale, write->span);
	else
		cache->late_drops++;
	pthread_mutex_unlock(&cache->lock);
	if (!is_right) {
		drop_pages_aside(write);
		return;
	}
	if (write->end > known)
		atomic_compare_exchange_strong(&inode->node->known_size, &known, write->end);
	change_end(&write->change);
	free(write);
}

void change_note_fill(struct open_inode *inode, struct span span)
{
	struct cache_state *cache = &inode->cache;
	const struct change *change;

	pthread_mutex_lock(&cache->lock);
	cache->fills++;
	cache_hint_stores(inode);
	cache->filled = span_join(cache->filled, span);
	stale_remove(&cache->stale, span);
	cache_outdate_unraised(inode, span);
	TAILQ_FOREACH(change, &cache->changes, link)
		stale_add(&cache->stale, change->exposed, now_ns());
	pthread_mutex_unlock(&cache->lock);
}

struct span change_next_stores(const struct change *change, struct span span)
{
	struct cache_state *cache = &change->inode->cache;

	pthread_mutex_lock(&cache->lock);
	span = stale_first_gap(&cache->stale, span);
	pthread_mutex_unlock(&cache->lock);
	return span;
}

int change_attributes(struct mount *mount, struct node *node)
{
	struct change change;
	int error;

	if (!node->may_be_cached)
		return 0;
	error = change_begin(&change, mount, node, CHANGE_EDIT, (struct span){0});
	if (!error)
		change_end(&change);
	return error;
}

/*
 * A truncation waits for a transfer's bytes, but not for its drop, which would need write-back. So
 * the kernel may not know yet that the file has grown, and will zero those bytes in its pages.
 */
static void expose_transfers(struct open_inode *inode, uint64_t size)
{
	struct span unknown = {inode->node->known_size, size};
	struct change *change;

	pthread_mutex_lock(&inode->cache.lock);
	TAILQ_FOREACH(change, &inode->cache.changes, link) {
		struct span span = unknown;

		if (!span_is_empty(change->claimed))
			span = (struct span){max_u64(span.start, change->claimed.start),
					     min_u64(span.end, change->claimed.end)};
		if (change->kind == CHANGE_TRANSFER && inode->node->may_be_cached) {
			change->exposed = span_join(change->exposed, span);
			stale_add(&inode->cache.stale, span, now_ns());
		}
	}
	pthread_mutex_unlock(&inode->cache.lock);
}

static bool follows_transfer(const struct change *change)
{
	struct cache_state *cache = &change->inode->cache;
	const struct change *earlier;

	pthread_mutex_lock(&cache->lock);
	earlier = TAILQ_FIRST(&cache->changes);
	while (earlier != change && earlier->kind != CHANGE_TRANSFER)
		earlier = TAILQ_NEXT(earlier, link);
	pthread_mutex_unlock(&cache->lock);
	return earlier != change;
}

int change_size(struct mount *mount, struct node *node, uint64_t size, bool may_roll_back,
		int (*truncate)(void *argument), void *argument)
{
	struct change change;
	struct timespec deadline;
	bool is_alone;
	int error = change_begin(&change, mount, node, CHANGE_EDIT, (struct span){0});

	if (error)
		return error;
	if (may_roll_back && follows_transfer(&change)) {
		change_end(&change);
		return -EINTR;
	}
	clock_gettime(CLOCK_REALTIME, &deadline);
	deadline = timespec_of_ns((uint64_t)deadline.tv_sec * NS_PER_S +
				  (uint64_t)deadline.tv_nsec + RAISE_PATIENCE_NS);
	is_alone = pthread_mutex_timedlock(&change.inode->cache.resizing, &deadline) == 0;
	expose_transfers(change.inode, min_u64(size, size_or_zero(change.inode)));
	error = truncate(argument);
	change.inode->cache.truncations++;
	change.inode->cache.raised_size = 0;
	if (!error)
		cache_lower_size(node, size);
	if (is_alone)
		pthread_mutex_unlock(&change.inode->cache.resizing);
	/* The kernel has had no answer that would make it cut its pages. */
	if (change.call->abandoned) {
		change_release(&change);
		notify_drop(mount, node, WHOLE_FILE);
	}
	change_end(&change);
	return error;
}
