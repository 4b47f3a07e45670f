/*
 * The mount's page cache, which serves files without kernel passthrough, has one rule: the backing
 * file is the content, and the cache adds to it only the stores to shared mappings. So
 *
 *  - a write goes to the backing file, and drops the pages that it has outdated before it returns;
 *  - a page that is written back leaves alone the bytes that were outdated in it;
 *  - whatever reads the backing file first has the stores to those bytes written back;
 *  - the kernel learns of a larger size only once the page with the old end is dropped, and
 *    its readers are done with it (tail_readers.h).
 *
 * change.h has the first two, and this file the others.
 */
#ifndef GDSFS_TREE_CACHE_H
#define GDSFS_TREE_CACHE_H

#include "fs/tree/notify.h"
#include "fs/tree/open_inode.h"

/* Call it before the reply to a read for the cache, if the file has ended after `length` bytes. */
void cache_fill_ended_early(struct open_inode *inode, struct span span, uint64_t length);

/*
 * Call it with the cache's lock, for a fill. While the size is being raised, a write-back can zero
 * the page after the old end, and yet be sent up to the new one. So those bytes count as outdated.
 */
void cache_outdate_unraised(struct open_inode *inode, struct span filled);
/* A write-back that ends inside a page has zeroed the rest of that, which must never be written
 * back. */
void cache_note_write_back(struct open_inode *inode, uint64_t end);

/* Whether the backing file may have a hole where a mapping has data. */
bool cache_may_hold_stores(struct mount *mount, struct node *node);
/*
 * Tells those who read by a loan whether that holds. Call it with the cache's lock, after a change
 * of the fills or of the mappable writers, and before the kernel has the reply.
 */
void cache_hint_stores(struct open_inode *inode);
/*
 * Brings the stores to shared mappings of the span into the backing file. It drops the pages, even
 * one that direct I/O is filling, so a call that only looks at the file must do without it.
 */
void cache_flush(struct mount *mount, struct node *node, struct span span);
/* Call it with a size of the backing file, before the kernel is told of that. The thread must be a
 * user of the node. */
void cache_admit_size(struct mount *mount, struct node *node, uint64_t size);
/* Tells the kernel of a size of the backing file, though it may seem to know that already. */
void cache_catch_up_size(struct open_inode *inode, uint64_t size);
/* Call it before a read that the cache may serve: waits for what writes have yet to drop. */
void cache_await_drops(struct open_inode *inode);

/* The size as this machine knows it, or -errno. */
int64_t backing_size(const struct open_inode *inode);

static inline uint64_t size_or_zero(const struct open_inode *inode)
{
	int64_t size = backing_size(inode);

	return size < 0 ? 0 : (uint64_t)size;
}

/* Records that the kernel knows no size above this. */
void cache_lower_size(struct node *node, uint64_t size);

#endif
