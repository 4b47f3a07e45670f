/*
 * A call is one request of the kernel's, from its arrival until the daemon is done with it. That
 * can be later than its answer: the watchdog answers for a caller who is being killed. So a call
 * keeps its inodes and its open files alive itself.
 */
#ifndef GDSFS_CALLS_CALL_H
#define GDSFS_CALLS_CALL_H

#include "engine/base/threads.h"
#include "fs/calls/shares.h"

/* Work for a call, on a thread from its user's share. Embed it in the work's own struct. */
struct errand {
	void (*run)(struct errand *errand);

	/* The rest is private. */
	struct call *call;
	struct ticket ticket;
	struct task task;
};

/* What the kernel needs to know of the root before it lets a path through to .gdsfs. */
enum root_query {
	ROOT_QUERY_NONE,
	ROOT_QUERY_ATTRIBUTES,
	ROOT_QUERY_ACL,
};

enum writes {
	WRITE_BACKS,
	OTHER_WRITES,
};

struct call {
	/* Fixed. */
	uid_t uid;
	gid_t gid;
	pid_t thread; /* 0 outside the daemon's pid namespace, and for the kernel's own */
	/* Whose a new file is to be. They differ from the caller's on an ID-mapped bind. */
	uid_t owner_uid;
	gid_t owner_gid;
	bool uses_cache;    /* a read or write of the mount's page cache, not past it */
	bool clears_set_id; /* a write past the cache by a process without CAP_FSETID */

	_Atomic bool interrupted; /* the caller has had a signal */
	_Atomic bool abandoned;	  /* it has been answered already, so its own reply will fail */

	/* The rest is private. */
	struct calls *calls;
	uint64_t unique;
	uint32_t opcode;
	uint64_t inodes[2];  /* held; 0 where there is none */
	uint64_t handles[2]; /* of open files; likewise */
	bool is_write_back;
	bool is_append;		/* past the cache */
	uint64_t append_offset; /* as the kernel counts */
	enum root_query root_query;
	uint64_t arrived_ns;
	uint64_t doomed_ns; /* since when the watchdog has seen its caller dying, or 0 */
	struct errand errand;

	/* Guarded by the lock of the calls. */
	enum call_state {
		CALL_ARRIVING,
		CALL_POSTPONED, /* until another call has ended: see must_be_postponed */
		CALL_QUEUED,
		CALL_STARTED,
	} state;
	void *bytes; /* a copy of the request, if it had to wait */
	unsigned int references;
	void (*on_interrupt)(void *argument);
	void *interrupt_argument;
	LIST_ENTRY(call) link;
};

/* The call that this thread works for, or NULL. */
struct call *call_current(void);
/* Returns the current call, which then lasts until call_put. For a reply that comes later. */
struct call *call_keep(void);
/* Takes NULL. */
void call_put(struct call *call);

/* Has `run` called on another thread, for this call. It never waits for room. */
void call_spawn(struct call *call, enum rank rank, struct errand *errand,
		void (*run)(struct errand *errand));
/* Waits for those to the inode that the kernel has queued. */
void calls_await_writes(struct calls *calls, uint64_t inode, enum writes which);
/* Has `notify` called if the caller gets or has had a signal. It must not block. NULL ends that. */
void call_on_interrupt(struct call *call, void (*notify)(void *argument), void *argument);

#endif
