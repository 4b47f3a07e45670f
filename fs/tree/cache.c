/* Follows what enters the mount's page cache, flushes it, and keeps its end of file true. */
#include "fs/tree/cache.h"

#include "fs/calls/call.h"
#include "fs/lending/hints.h"
#include "fs/tree/size_floor.h"
#include "fs/tree/tree.h"

#include <stdatomic.h>

void cache_lower_size(struct node *node, uint64_t size)
{
	uint64_t known = node->known_size;

	while (size < known && !atomic_compare_exchange_weak(&node->known_size, &known, size))
		continue;
}

/* The kernel fills the rest with zeros, which must not land on what is appended later. */
void cache_fill_ended_early(struct open_inode *inode, struct span span, uint64_t length)
{
	span.start += length;
	cache_lower_size(inode->node, span.start);
	size_floor_lower(inode->mount, inode->node, span.start);
	tail_readers_note(&inode->tail_readers);
	inode->tail_readers.fills++;
	if (inode->mount->tree->read_only)
		return;
	pthread_mutex_lock(&inode->cache.lock);
	stale_add(&inode->cache.stale, span, now_ns());
	pthread_mutex_unlock(&inode->cache.lock);
}

void cache_outdate_unraised(struct open_inode *inode, struct span filled)
{
	uint64_t end = max_u64(inode->node->known_size, inode->cache.raised_size);
	struct span rest = {end, align_up(end, page_size())};

	if (inode->cache.raises && spans_overlap(filled, rest))
		stale_add(&inode->cache.stale, rest, now_ns());
}

void cache_note_write_back(struct open_inode *inode, uint64_t end)
{
	if (end < inode->node->known_size)
		return;
	pthread_mutex_lock(&inode->cache.lock);
	stale_add(&inode->cache.stale, (struct span){end, align_up(end, page_size())}, now_ns());
	pthread_mutex_unlock(&inode->cache.lock);
}

bool cache_may_hold_stores(struct mount *mount, struct node *node)
{
	struct open_inode *inode = node->mappable_writers ? open_inode_find(mount, node) : NULL;
	bool may_be_dirty;

	if (!inode)
		return false;
	pthread_mutex_lock(&inode->cache.lock);
	may_be_dirty = inode->cache.fills != inode->cache.flushed_fills;
	pthread_mutex_unlock(&inode->cache.lock);
	open_inode_put(inode);
	return may_be_dirty;
}

void cache_hint_stores(struct open_inode *inode)
{
	const struct node *node = inode->node;
	struct cache_state *cache = &inode->cache;
	bool may_be_dirty = node->mappable_writers && cache->fills != cache->flushed_fills;

	if (may_be_dirty != cache->hints_stores)
		hints_count(inode->mount->hints,
			    (struct file_key){node->identity.device, node->identity.inode},
			    HINT_STORES, may_be_dirty);
	cache->hints_stores = may_be_dirty;
}

/* The kernel writes pages back for a daemon only as it drops them. */
void cache_flush(struct mount *mount, struct node *node, struct span span)
{
	struct open_inode *inode = node->mappable_writers ? open_inode_find(mount, node) : NULL;
	uint64_t fills;
	bool may_be_dirty;

	if (!inode)
		return;
	pthread_mutex_lock(&inode->cache.lock);
	fills = inode->cache.fills;
	may_be_dirty = fills != inode->cache.flushed_fills;
	pthread_mutex_unlock(&inode->cache.lock);
	if (may_be_dirty) {
		notify_drop(mount, node, span);
		/* Before Linux 6.16, that does not wait for a write-back that had begun. */
		calls_await_writes(mount->calls, node_id(&mount->tree->nodes, node), WRITE_BACKS);
	}
	if (may_be_dirty && span.start == 0 && span.end == UINT64_MAX) {
		pthread_mutex_lock(&inode->cache.lock);
		inode->cache.flushed_fills = fills;
		cache_hint_stores(inode);
		pthread_mutex_unlock(&inode->cache.lock);
	}
	open_inode_put(inode);
}

/* Asking NFS for the times too would make it write the whole file back. */
int64_t backing_size(const struct open_inode *inode)
{
	struct statx st;

	if (statx(inode->node->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE, &st) < 0)
		return -errno;
	return (int64_t)st.stx_size;
}

/* Returns the size that the kernel now has at least, or 0 if a truncation has come between. */
static uint64_t raise_size(struct open_inode *inode, uint64_t size, unsigned int truncations)
{
	int64_t current;

	pthread_mutex_lock(&inode->cache.resizing);
	current = backing_size(inode);
	if (current < 0 || truncations != inode->cache.truncations)
		current = 0;
	size = min_u64(size, (uint64_t)current);
	notify_size(inode->mount, inode->node, size);
	if (size)
		inode->cache.raised_size =
			clamp_u64(inode->cache.raised_size, size, (uint64_t)current);
	pthread_mutex_unlock(&inode->cache.resizing);
	return size;
}

/* Returns the count of fills. */
static uint64_t count_raise(struct cache_state *cache, int change)
{
	uint64_t fills;

	pthread_mutex_lock(&cache->lock);
	cache->raises += (unsigned int)change;
	fills = cache->fills;
	pthread_mutex_unlock(&cache->lock);
	return fills;
}

/*
 * The kernel must not learn of the size from the reply. Some time after one that changes the size,
 * it zeroes the rest of the last page, whatever has been appended by then. So does a write-back
 * before the raise, if the page has come back: hence the further drops after any fill.
 * Returns as raise_size does.
 */
static uint64_t grow(struct open_inode *inode, uint64_t known, uint64_t size)
{
	unsigned int truncations = inode->cache.truncations;
	uint64_t tail_fills = inode->tail_readers.fills, before, fills;
	struct span added = {known, UINT64_MAX};
	struct node *node = inode->node;

	before = count_raise(&inode->cache, 0);
	notify_drop(inode->mount, node, added);
	if (size > node->known_size) /* or another thread has been quicker */
		tail_readers_await(&inode->tail_readers, inode->mount, node, tail_fills);
	fills = count_raise(&inode->cache, 1);
	if (fills != before)
		notify_drop(inode->mount, node, added);
	size = raise_size(inode, size, truncations);
	/* Below one page, the empty one that notify_size leaves is the last. */
	if (count_raise(&inode->cache, -1) != fills || size < page_size())
		notify_drop(inode->mount, node, added);
	pthread_mutex_lock(&inode->cache.resizing);
	if (size && truncations == inode->cache.truncations)
		atomic_compare_exchange_strong(&node->known_size, &known, size);
	pthread_mutex_unlock(&inode->cache.resizing);
	return size;
}

void cache_admit_size(struct mount *mount, struct node *node, uint64_t size)
{
	uint64_t known = node->known_size;
	struct open_inode *inode;

	if (size <= known || !node->may_be_cached) {
		atomic_compare_exchange_strong(&node->known_size, &known, size);
		return;
	}
	while (!(inode = open_inode_get(mount, node)))
		await_memory();
	grow(inode, known, size);
	open_inode_put(inode);
}

void cache_catch_up_size(struct open_inode *inode, uint64_t size)
{
	struct node *node = inode->node;
	uint64_t known = node->known_size;

	size_floor_lower(inode->mount, node, size && size >= known ? grow(inode, known, size) : 0);
}

void cache_await_drops(struct open_inode *inode)
{
	pthread_mutex_lock(&inode->cache.lock);
	while (inode->cache.late_drops)
		pthread_cond_wait(&inode->cache.changed, &inode->cache.lock);
	pthread_mutex_unlock(&inode->cache.lock);
}
