/* Keeps the list of calls, and gives each a thread when its share has room. */
#include "fs/calls/calls.h"

#include "engine/base/util.h"

#include <errno.h>
#include <linux/fuse.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

#define OPCODE_STATX 52

static _Thread_local struct call *current;

struct call *call_current(void)
{
	return current;
}

bool calls_send(const struct calls *calls, uint64_t unique, int error, const void *answer,
		size_t size)
{
	struct fuse_out_header header = {(uint32_t)(sizeof(header) + size), error, unique};
	struct iovec parts[] = {{&header, sizeof(header)}, {(void *)answer, size}};

	return writev(fuse_session_fd(calls->mount->session), parts, size ? 2 : 1) > 0;
}

static void run_errand(struct task *task);

/* Down to call_keep, the caller holds the lock. */

static void start(struct calls *calls, struct errand *errand)
{
	if (errand == &errand->call->errand)
		errand->call->state = CALL_STARTED;
	errand->task.run = run_errand;
	thread_pool_submit(calls->pool, &errand->task); /* cannot fail, since it has a thread */
}

/* Returns whether the errand may start now. */
static bool enter(struct calls *calls, struct errand *errand)
{
	int result;

	while ((result = shares_enter(&calls->shares, &errand->ticket)) < 0)
		await_memory();
	return result;
}

static bool is_release(const struct call *call)
{
	return call->opcode == FUSE_RELEASE || call->opcode == FUSE_RELEASEDIR;
}

/* The kernel takes an answered call to have ended, and may release the file that it still uses. */
static bool releases_file_in_use(const struct calls *calls, const struct call *call)
{
	uint64_t handle = call->handles[0];
	const struct call *other;

	if (!calls->abandoned || !is_release(call) || !handle)
		return false;
	LIST_FOREACH(other, &calls->list, link)
		if (other->abandoned &&
		    (other->handles[0] == handle || other->handles[1] == handle))
			return true;
	return false;
}

/* A killed caller's append comes before the next, which the kernel has let begin meanwhile. */
static bool comes_before(const struct call *append, const struct call *other)
{
	if (append->abandoned != other->abandoned)
		return append->abandoned;
	return append->append_offset < other->append_offset;
}

/* The kernel cuts an asynchronous append into requests that it sends all at once. */
static struct call *first_append(const struct calls *calls, uint64_t inode)
{
	struct call *call, *first = NULL;

	LIST_FOREACH(call, &calls->list, link)
		if (call->is_append && call->inodes[0] == inode &&
		    (!first || comes_before(call, first)))
			first = call;
	return first;
}

static void resume(struct calls *calls, struct call *call)
{
	if (!call || call->state != CALL_POSTPONED)
		return;
	call->state = CALL_QUEUED;
	if (enter(calls, &call->errand))
		start(calls, &call->errand);
}

static void resume_releases(struct calls *calls)
{
	struct call *call;

	LIST_FOREACH(call, &calls->list, link)
		if (is_release(call) && !releases_file_in_use(calls, call))
			resume(calls, call);
}

/* Releases the lock. */
static void put_and_unlock(struct call *call)
{
	struct calls *calls = call->calls;
	bool was_last = --call->references == 0;

	if (was_last) {
		LIST_REMOVE(call, link);
		if (call->opcode == FUSE_WRITE)
			pthread_cond_broadcast(&calls->progress);
		calls->abandoned -= call->abandoned;
		if (call->abandoned)
			resume_releases(calls);
		if (call->is_append)
			resume(calls, first_append(calls, call->inodes[0]));
	}
	pthread_mutex_unlock(&calls->lock);
	if (!was_last)
		return;
	for (size_t i = 0; i < ARRAY_SIZE(call->inodes); i++)
		if (call->inodes[i])
			calls->hooks->drop(calls->mount, call->inodes[i]);
	free(call->bytes);
	free(call);
	calls->count--;
}

struct call *call_keep(void)
{
	pthread_mutex_lock(&current->calls->lock);
	current->references++;
	pthread_mutex_unlock(&current->calls->lock);
	return current;
}

void call_put(struct call *call)
{
	if (!call)
		return;
	pthread_mutex_lock(&call->calls->lock);
	put_and_unlock(call);
}

/* Gives the thread's share back, and ends its reference to the call. */
static void leave(struct call *call, const struct ticket *ticket)
{
	struct calls *calls = call->calls;
	struct ticket *next;

	current = NULL;
	pthread_mutex_lock(&calls->lock);
	shares_leave(&calls->shares, ticket);
	while ((next = shares_next(&calls->shares)))
		start(calls, container_of(next, struct errand, ticket));
	put_and_unlock(call);
}

static void run_errand(struct task *task)
{
	struct errand *errand = container_of(task, struct errand, task);
	struct ticket ticket = errand->ticket;
	struct call *call = errand->call;

	current = call;
	errand->run(errand);
	leave(call, &ticket);
}

void call_spawn(struct call *call, enum rank rank, struct errand *errand,
		void (*run)(struct errand *errand))
{
	struct calls *calls = call->calls;

	pthread_mutex_lock(&calls->lock);
	*errand = (struct errand){.run = run, .call = call, .ticket = call->errand.ticket};
	errand->ticket.rank = rank;
	call->references++;
	if (enter(calls, errand))
		start(calls, errand);
	pthread_mutex_unlock(&calls->lock);
}

/*
 * A libfuse 3.18 that was built without statx, as conda-forge's is, never answers that request, and
 * the caller hangs for good. An opcode that it does not know gets ENOSYS, and the kernel falls
 * back.
 */
static void process(const struct calls *calls, const struct fuse_buf *request)
{
	struct fuse_in_header *header = request->mem;

	if (header->opcode == OPCODE_STATX)
		header->opcode = 0;
	fuse_session_process_buf(calls->mount->session, request);
}

static void process_copy(struct errand *errand)
{
	struct fuse_in_header *header = errand->call->bytes;

	process(errand->call->calls, &(struct fuse_buf){.mem = header, .size = header->len});
}

/* Call it with the lock. */
static void interrupt(struct call *call)
{
	call->interrupted = true;
	if (call->on_interrupt)
		call->on_interrupt(call->interrupt_argument);
}

void call_on_interrupt(struct call *call, void (*notify)(void *argument), void *argument)
{
	pthread_mutex_lock(&call->calls->lock);
	call->on_interrupt = notify;
	call->interrupt_argument = argument;
	if (call->interrupted)
		interrupt(call);
	pthread_mutex_unlock(&call->calls->lock);
}

static void take_interrupt(struct calls *calls, const struct fuse_in_header *header)
{
	const struct fuse_interrupt_in *in = (const void *)(header + 1);
	struct call *call;

	pthread_mutex_lock(&calls->lock);
	LIST_FOREACH(call, &calls->list, link)
		if (call->unique == in->unique)
			break;
	if (call)
		interrupt(call);
	pthread_mutex_unlock(&calls->lock);
	/* Another thread may have just taken the request. If it is still due, this comes again. */
	if (!call)
		calls_send(calls, header->unique, -EAGAIN, NULL, 0);
}

static struct call *call_create(struct calls *calls, void *request)
{
	struct call *call;

	while (!(call = calloc(1, sizeof(*call))))
		await_memory();
	call_decode(calls->mount, call, request);
	call->calls = calls;
	calls->count++;
	call->references = 1;
	call->arrived_ns = now_ns();
	call->errand.run = process_copy;
	call->errand.call = call;
	for (size_t i = 0; i < ARRAY_SIZE(call->inodes); i++)
		if (call->inodes[i])
			calls->hooks->hold(calls->mount, call->inodes[i],
					   i == 0 ? &call->errand.ticket : NULL);
	return call;
}

/* Call it with the lock, which it releases. */
static void leave_waiting(struct call *call, const struct fuse_in_header *header)
{
	struct calls *calls = call->calls;
	bool can_answer = is_release(call);

	while (!(call->bytes = malloc(header->len)))
		await_memory();
	memcpy(call->bytes, header, header->len);
	pthread_mutex_unlock(&calls->lock);
	/* Nobody waits for it, but it takes a place among the kernel's background requests. */
	if (can_answer)
		calls_send(calls, header->unique, 0, NULL, 0);
}

/* Call it with the lock, which it may drop meanwhile. The call must be listed. */
static bool must_be_postponed(struct calls *calls, const struct call *call)
{
	struct call *first;

	if (!call->is_append)
		return releases_file_in_use(calls, call);
	if (!calls->abandoned &&
	    calls->hooks->is_next_append(calls->mount, call->inodes[0], call->append_offset))
		return false;
	calls_await_intake(calls);
	first = first_append(calls, call->inodes[0]);
	resume(calls, first); /* if it has come first by being abandoned */
	return first != call;
}

void calls_take(struct calls *calls, const struct fuse_buf *request)
{
	const struct fuse_in_header *header = request->mem;
	struct call *call;

	if (header->opcode == FUSE_INTERRUPT) {
		intake_end();
		take_interrupt(calls, header);
		return;
	}
	if (header->opcode == FUSE_NOTIFY_REPLY) {
		intake_end();
		calls_take_echo(calls, header);
		return;
	}
	call = call_create(calls, request->mem);
	pthread_mutex_lock(&calls->lock);
	LIST_INSERT_HEAD(&calls->list, call, link);
	intake_end();
	if (must_be_postponed(calls, call))
		call->state = CALL_POSTPONED;
	else
		call->state = enter(calls, &call->errand) ? CALL_STARTED : CALL_QUEUED;
	if (call->state != CALL_STARTED) {
		leave_waiting(call, header);
		return;
	}
	pthread_mutex_unlock(&calls->lock);
	current = call;
	process(calls, request);
	leave(call, &call->errand.ticket);
}

void call_abandon(struct call *call, int error, const void *answer, size_t size)
{
	struct calls *calls = call->calls;

	pthread_mutex_lock(&calls->lock);
	call->abandoned = true;
	calls->abandoned++;
	interrupt(call);
	/*
	 * One that has not started is not served at all. But a flush must still end the locks, and
	 * an append must still be seen to fail.
	 */
	if (call->state == CALL_QUEUED && call->opcode != FUSE_FLUSH && !call->is_append) {
		shares_withdraw(&calls->shares, &call->errand.ticket);
		call->references--;
	}
	pthread_mutex_unlock(&calls->lock);
	calls_send(calls, call->unique, error, answer, size);
}

bool calls_are_done(const struct calls *calls)
{
	return !calls->count;
}

int calls_create(struct mount *mount, const struct call_hooks *hooks, unsigned int threads,
		 struct calls **created)
{
	struct calls *calls = malloc(sizeof(*calls));
	int error;

	if (!calls)
		return -ENOMEM;
	*calls = (struct calls){
		.mount = mount,
		.hooks = hooks,
		.pool = thread_pool_create("gdsfs-errand", threads),
		.intake.lock = PTHREAD_MUTEX_INITIALIZER,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.wake = PTHREAD_COND_INITIALIZER,
		.progress = PTHREAD_COND_INITIALIZER,
	};
	shares_init(&calls->shares, threads);
	error = calls->pool ? thread_pool_prime(calls->pool) : -ENOMEM;
	if (!error)
		error = thread_start(&calls->watchdog, "gdsfs-watchdog", calls_watch, calls);
	if (error) {
		thread_pool_destroy(calls->pool);
		free(calls);
		return error;
	}
	*created = calls;
	return 0;
}

void calls_destroy(struct calls *calls)
{
	if (!calls)
		return;
	pthread_mutex_lock(&calls->lock);
	calls->stopping = true;
	pthread_cond_signal(&calls->wake);
	pthread_mutex_unlock(&calls->lock);
	pthread_join(calls->watchdog, NULL);
	thread_pool_destroy(calls->pool);
	free(calls);
}
