/* The contents of the virtual files that are open, with a bound on what one user can hold. */
#ifndef GDSFS_STATUS_SNAPSHOTS_H
#define GDSFS_STATUS_SNAPSHOTS_H

#include <pthread.h>
#include <sys/queue.h>
#include <sys/types.h>

struct snapshot {
	LIST_ENTRY(snapshot) link; /* the lock of the list */
	uid_t opener;
	size_t length;
	char text[];
};

struct snapshots {
	pthread_mutex_t lock;
	LIST_HEAD(, snapshot) open; /* lock */
};

void snapshots_init(struct snapshots *snapshots);
/* Frees those that the kernel never released. */
void snapshots_clear(struct snapshots *snapshots);

/* Keeps a copy of the text. Returns 0, -ENOMEM, or -ENFILE if the user holds too much. */
int snapshot_open(struct snapshots *snapshots, uid_t opener, const char *text, size_t length,
		  struct snapshot **opened);
void snapshot_close(struct snapshots *snapshots, struct snapshot *snapshot);

#endif
