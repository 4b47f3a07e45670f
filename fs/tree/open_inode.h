/* What the open files of one inode, and the writes in progress on it, share. */
#ifndef GDSFS_TREE_OPEN_INODE_H
#define GDSFS_TREE_OPEN_INODE_H

#include "fs/tree/nodes.h"
#include "fs/tree/stale.h"
#include "fs/tree/tail_readers.h"

/* Of the mount's page cache, for cache.c and change.c. */
struct cache_state {
	pthread_mutex_t resizing; /* keeps a truncation apart from telling the kernel of a size */
	_Atomic unsigned int truncations;
	_Atomic uint64_t raised_size; /* the most that the kernel has been told, since those */
	_Atomic uint64_t size_floor;  /* of size_floor.h */
	pthread_mutex_t lock;	      /* guards all that follows */
	pthread_cond_t changed;
	TAILQ_HEAD(, change) changes; /* in the order of their start */
	struct stale_set stale;
	struct span filled; /* covers what was read into the cache since the last cached write */
	uint64_t fills;	    /* how often pages have entered the cache */
	uint64_t flushed_fills;	 /* their number when the whole file was last written back */
	bool hints_stores;	 /* it is counted in the mount's hints */
	unsigned int raises;	 /* of the size, that are between their last drop and their end */
	unsigned int late_drops; /* of cached writes that may have been answered already */
};

/* It is a user of the node's descriptor. */
struct open_inode {
	struct mount *mount;
	struct node *node;

	/* Guarded by the lock of the node table. */
	unsigned int references;
	LIST_ENTRY(open_inode) link, dirty_link;

	_Atomic uint64_t closed_ns; /* of the latest close */
	_Atomic bool refuses_fills; /* see guard_append_only */
	struct cache_state cache;
	struct tail_readers tail_readers;

	pthread_mutex_t lock; /* guards all that follows */
	LIST_HEAD(, open_file) files;
	int backing_id; /* for kernel passthrough, which all of the files use or none; or 0 */
	LIST_HEAD(, lock_owner) lock_owners;
};

/* Takes a reference. The thread must be a user of the node. Returns NULL without memory. */
struct open_inode *open_inode_get(struct mount *mount, struct node *node);
/* The same, but NULL if there is none yet. The node need only be held. */
struct open_inode *open_inode_find(struct mount *mount, struct node *node);
/* Takes NULL. */
void open_inode_put(struct open_inode *inode);

#endif
