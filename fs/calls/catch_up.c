/* Waits for requests that the kernel has sent, and that may not be listed as calls yet. */
#include "engine/base/util.h"
#include "fs/calls/calls.h"

#include <linux/fuse.h>

/* An echo never comes if the mount ends meanwhile. */
#define ECHO_PATIENCE_NS (5 * NS_PER_S)

void calls_await_intake(struct calls *calls)
{
	pthread_mutex_unlock(&calls->lock);
	intake_await(&calls->intake);
	pthread_mutex_lock(&calls->lock);
}

/* Call it with the lock. */
static bool has_write(const struct calls *calls, uint64_t inode, enum writes which,
		      uint64_t before_ns)
{
	const struct call *call;

	LIST_FOREACH(call, &calls->list, link)
		if (call->opcode == FUSE_WRITE && call->is_write_back == (which == WRITE_BACKS) &&
		    call->inodes[0] == inode && call->arrived_ns <= before_ns)
			return true;
	return false;
}

/* The kernel answers a request for no bytes at once, behind the requests that it has queued. */
void calls_await_writes(struct calls *calls, uint64_t inode, enum writes which)
{
	struct fuse_notify_retrieve_out retrieve = {.nodeid = inode};
	uint64_t deadline_ns = now_ns() + ECHO_PATIENCE_NS, passed_ns;
	bool is_asked;

	pthread_mutex_lock(&calls->lock);
	retrieve.notify_unique = ++calls->echoes_asked;
	is_asked = calls_send(calls, 0, FUSE_NOTIFY_RETRIEVE, &retrieve, sizeof(retrieve));
	while (is_asked && calls->latest_echo < retrieve.notify_unique)
		is_asked = cond_wait_until(&calls->progress, &calls->lock, deadline_ns);
	calls_await_intake(calls);
	passed_ns = now_ns();
	while (has_write(calls, inode, which, passed_ns))
		pthread_cond_wait(&calls->progress, &calls->lock);
	pthread_mutex_unlock(&calls->lock);
}

void calls_take_echo(struct calls *calls, const struct fuse_in_header *header)
{
	pthread_mutex_lock(&calls->lock);
	calls->latest_echo = max_u64(calls->latest_echo, header->unique);
	pthread_cond_broadcast(&calls->progress);
	pthread_mutex_unlock(&calls->lock);
}
