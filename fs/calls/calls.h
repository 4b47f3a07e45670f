/* The calls of a mount, as the threads that take requests and the watchdog see them. */
#ifndef GDSFS_CALLS_CALLS_H
#define GDSFS_CALLS_CALLS_H

#include "fs/base/mount.h"
#include "fs/calls/call.h"
#include "fs/calls/intake.h"

/* What the calls need from the filesystem that serves them. None of these may block. */
struct call_hooks {
	/* Keeps the inode until `drop`, and fills in the device and file of a ticket, if given. */
	void (*hold)(struct mount *mount, fuse_ino_t inode, struct ticket *ticket);
	void (*drop)(struct mount *mount, fuse_ino_t inode);
	/* Whether an append with this offset is sure to follow no other. */
	bool (*is_next_append)(struct mount *mount, fuse_ino_t inode, uint64_t offset);
	/* Writes the last known answer in the kernel's format. Returns its size or -errno. */
	int (*recall_root)(struct mount *mount, enum root_query query, void *answer, size_t room);
};

struct fuse_in_header;

struct calls {
	struct mount *mount;
	const struct call_hooks *hooks;
	struct thread_pool *pool; /* for errands, and for calls that have had to wait */
	pthread_t watchdog;
	struct intake intake;
	_Atomic unsigned int count; /* a call that has left the list still has inodes to drop */

	pthread_mutex_t lock;	 /* guards all that follows */
	pthread_cond_t wake;	 /* of the watchdog */
	pthread_cond_t progress; /* an echo has come, or a write has ended */
	uint64_t echoes_asked, latest_echo;
	LIST_HEAD(, call) list;
	struct shares shares;
	unsigned int abandoned; /* calls on the list */
	bool stopping;
};

/* `threads` is how many may be at work at once. */
int calls_create(struct mount *mount, const struct call_hooks *hooks, unsigned int threads,
		 struct calls **created);
/* Call it once no call is left. Takes NULL. */
void calls_destroy(struct calls *calls);
bool calls_are_done(const struct calls *calls);

/* Serves the request on this thread, or queues a copy of it if it must wait. It calls intake_end.
 */
void calls_take(struct calls *calls, const struct fuse_buf *request);

/* Answers in place of the thread that serves the call, if anyone still waits for that. */
void call_abandon(struct call *call, int error, const void *answer, size_t size);

/* It fails if the request has been answered meanwhile, which does as well. */
bool calls_send(const struct calls *calls, uint64_t unique, int error, const void *answer,
		size_t size);

/* catch_up.c: intake_await, for a holder of the lock, which it drops meanwhile. */
void calls_await_intake(struct calls *calls);
/* catch_up.c: takes the kernel's answer to calls_await_writes. */
void calls_take_echo(struct calls *calls, const struct fuse_in_header *header);
/* decode.c: fills in what the request says of the call, and completes the request's header. */
void call_decode(const struct mount *mount, struct call *call, void *request);
/* watchdog.c: its thread. */
void *calls_watch(void *calls);

#endif
