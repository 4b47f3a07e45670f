/*
 * A read of the mount's cache takes its pages first, and the file's size afterwards. If the last
 * page is dropped and the size raised in between, it copies the zeros after the old end as data.
 * The kernel offers no lock against that, so a raise waits until such threads have moved on.
 */
#ifndef GDSFS_TREE_TAIL_READERS_H
#define GDSFS_TREE_TAIL_READERS_H

#include "fs/tree/node.h"

#define TAIL_READERS_MAX 64

struct tail_readers {
	/* The open files that can read the cache without a request. */
	_Atomic unsigned int files;
	/* How often a page with zeros after the end may have entered the cache. */
	_Atomic uint64_t fills;

	pthread_mutex_t awaiting; /* held during a wait, and guards the next */
	uint64_t settled_fills;	  /* so many have been dropped, and are in no reader's hands */

	pthread_mutex_t lock; /* guards all that follows */
	size_t count;
	pid_t threads[TAIL_READERS_MAX];
	uint64_t until_ns[TAIL_READERS_MAX]; /* for so long each counts as a reader */
	uint64_t crowded_until_ns;	     /* and one that found no room */
};

/* Call it before the reply, if the caller may go on to read the cache. */
void tail_readers_note(struct tail_readers *readers);
/* Whether the kernel must ask for the attributes before each read, which names the thread. */
bool tail_is_followed(const struct node *node);
/*
 * Call it before the kernel learns of a larger size, once no read can find the old end any more.
 * `dropped_fills` is the count of fills before the last page was dropped, or 0 if that stays.
 */
void tail_readers_await(struct tail_readers *readers, struct mount *mount, struct node *node,
			uint64_t dropped_fills);

#endif
