/*
 * A change to a backing file's bytes, as the mount's page cache must see it (cache.h). Its steps:
 * change_begin; the work on the backing file; change_mark for what that wrote; change_release;
 * and one of the calls that end it.
 */
#ifndef GDSFS_TREE_CHANGE_H
#define GDSFS_TREE_CHANGE_H

#include "fs/calls/call.h"
#include "fs/tree/cache.h"

/*
 * The kernel runs writes and edits under its lock on the inode, one at a time, but for asynchronous
 * writes within the file. It knows nothing of a transfer, so the daemon keeps those apart from
 * edits.
 */
enum change_kind {
	CHANGE_WRITE,
	CHANGE_EDIT,	   /* after its reply the kernel sets the size, and cuts pages to fit */
	CHANGE_TRANSFER,   /* by an ioctl. One by an xattr is a write, since it has the lock. */
	CHANGE_WRITE_BACK, /* of pages with stores */
};

struct change {
	struct open_inode *inode; /* NULL unless it is under way. The rest is private. */
	const struct call *call;
	enum change_kind kind;
	struct span claimed, written;

	/* Guarded by the lock of the inode's cache. */
	bool released;
	uint64_t marked_ns;   /* or 0 */
	struct span exposed;  /* stays outdated in whatever is read, until a truncation has ended */
	struct span appended; /* by an ioctl. It has no end until the next change begins. */
	TAILQ_ENTRY(change) link;
};

/*
 * Waits for earlier changes to the span, which is empty for an append, and for
 * any write whose caller has been killed: that must not land on a later one. The thread must be a
 * user of the node. After a failure there is nothing to end.
 */
int change_begin(struct change *change, struct mount *mount, struct node *node,
		 enum change_kind kind, struct span span);
/* These two never wait. The second lets those go on who wait for the backing file. */
void change_mark(struct change *change, struct span span);
void change_release(struct change *change);

/* Ends a change that has outdated nothing. It never waits, and it includes the release. */
void change_end(struct change *change);
/* Ends a write after which the kernel takes the file to reach `end`. */
void change_end_write(struct change *change, uint64_t end, bool appended);
/* Ends a write that the kernel knows nothing of. */
void change_end_transfer(struct change *change);

/*
 * In place of the steps after the work, for a write whose bytes the kernel has put into its pages
 * as well. The change must be from malloc, as part of this struct, which it frees.
 */
struct cached_write {
	struct change change;
	struct span span; /* where the kernel has put the bytes, even those that then failed */
	uint64_t end;	  /* of those that were written, or 0 without any */
	bool appended;
	struct errand errand;
};

void change_end_cached_write(struct cached_write *write);

/* Call it before the span is read for the cache, where it is then up to date. */
void change_note_fill(struct open_inode *inode, struct span span);
/* Of a write-back: the first stretch of `span` that it may write. Empty if there is none. */
struct span change_next_stores(const struct change *change, struct span span);

/* An edit that changes no byte, but whose reply has the size. Call it before the size is read. */
int change_attributes(struct mount *mount, struct node *node);
/*
 * Runs `truncate`, which gives the file that size, as a change of its own. The kernel rolls a
 * failed asynchronous write back by what looks like ftruncate, and would cut off a transfer that it
 * does not know of. So with `may_roll_back`, a transfer under way makes it fail with -EINTR.
 */
int change_size(struct mount *mount, struct node *node, uint64_t size, bool may_roll_back,
		int (*truncate)(void *argument), void *argument);

/* ioctl_appends.c has the rest. */

static inline bool is_ioctl_append(const struct change *change)
{
	return change->kind == CHANGE_TRANSFER && span_is_empty(change->claimed);
}

/* Call it when it is the change's turn, with the lock of the cache, which it drops meanwhile. */
void ioctl_appends_delimit(struct change *change);
/* Whether an earlier append by ioctl, which has yet to return, has appended the byte. */
bool ioctl_appends_cover(const struct change *change, uint64_t offset);
/* Call it once the kernel has the new size. Waits for the writes that may have taken the old. */
void ioctl_append_await_writers(const struct change *change);

#endif
