/*
 * Serves requests. A thread listens for the next while others serve, so that slow storage holds up
 * only its own callers. The kernel wakes a listener for every request, so during a burst
 * (fs/burst_detector.h) all threads but one are parked, and one of those watches in case the burst
 * gets stuck. libfuse's loop differs by version in how many threads it allows and how it ends them.
 */
#include "fs/loop.h"

#include "engine/base/threads.h"
#include "engine/base/util.h"
#include "fs/burst_detector.h"
#include "fs/calls/calls.h"

#include <errno.h>
#include <linux/fuse.h>
#include <malloc.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#define IDLE_THREADS_MIN 2

/* Waking an idle CPU costs more than serving most requests, so within a burst a thread lingers. */
#define LINGER_NS (80 * NS_PER_US)
/* To lose the CPU for this long shows that none is idle, and then lingering only does harm. */
#define CROWDED_WAIT_NS NS_PER_MS
#define CROWDED_PAUSE_NS (100 * NS_PER_MS)

#define WATCH_PERIOD_NS (2 * BURST_STALL_NS)
#define JOIN_PATIENCE_NS (200 * NS_PER_MS)

enum duty {
	DUTY_LISTENING,
	DUTY_PARKED,
	DUTY_SERVING,
	DUTY_COUNT,
};

struct server {
	struct loop *loop;
	pthread_t thread;
	LIST_ENTRY(server) link; /* guarded by the loop's lock, like the next */
	enum duty duty;
	_Atomic bool dismissed;
};

struct loop {
	struct fuse_session *session;
	struct calls *calls;
	unsigned int max_threads;
	LIST_HEAD(, server) dismissed; /* for the main thread alone */
	_Atomic bool lingering;
	_Atomic uint64_t crowded_until_ns;
	pthread_mutex_t lock;	     /* guards all that follows */
	pthread_cond_t parking;	     /* on which the parked wait */
	LIST_HEAD(, server) servers; /* but for the dismissed, here and in the counts */
	unsigned int count, on_duty[DUTY_COUNT];
	unsigned int fewest_idle; /* since the last loop_tidy */
	struct burst_detector detector;
	bool watched; /* a parked thread will wake by itself */
	bool stopping;
};

static void *serve(void *argument);

/* Down to park, the caller holds the lock. */

static int add_server(struct loop *loop)
{
	struct server *server = calloc(1, sizeof(*server));
	int error = -ENOMEM;

	if (server) {
		server->loop = loop;
		server->duty = DUTY_LISTENING;
		error = thread_start(&server->thread, "gdsfs-fuse", serve, server);
	}
	if (error) {
		free(server);
		return error;
	}
	LIST_INSERT_HEAD(&loop->servers, server, link);
	loop->count++;
	loop->on_duty[DUTY_LISTENING]++;
	return 0;
}

static unsigned int idle_count(const struct loop *loop)
{
	return loop->count - loop->on_duty[DUTY_SERVING];
}

static void set_duty(struct server *server, enum duty duty)
{
	struct loop *loop = server->loop;

	if (!server->dismissed) {
		loop->on_duty[server->duty]--;
		loop->on_duty[duty]++;
	}
	server->duty = duty;
	if (idle_count(loop) < loop->fewest_idle)
		loop->fewest_idle = idle_count(loop);
}

/* Sees to it that the next request is taken, however long those being served may last. */
static void keep_listening(struct loop *loop, uint64_t now)
{
	if (loop->on_duty[DUTY_LISTENING] || (loop->watched && burst_is_on(&loop->detector, now)))
		return;
	if (loop->on_duty[DUTY_PARKED])
		pthread_cond_signal(&loop->parking);
	else if (loop->count < loop->max_threads && !loop->stopping)
		add_server(loop);
}

/* Returns once nobody listens outside a burst, or the thread is dismissed. */
static void park(struct server *server)
{
	struct loop *loop = server->loop;

	set_duty(server, DUTY_PARKED);
	while (!server->dismissed) {
		uint64_t now = now_ns();
		bool in_burst = burst_is_on(&loop->detector, now);

		if (!in_burst && !loop->on_duty[DUTY_LISTENING])
			return;
		if (in_burst && !loop->watched) {
			loop->watched = true;
			cond_wait_until(&loop->parking, &loop->lock, now + WATCH_PERIOD_NS);
			loop->watched = false;
		} else {
			pthread_cond_wait(&loop->parking, &loop->lock);
		}
	}
	/* It may have been the one to watch, or have taken a signal. */
	keep_listening(loop, now_ns());
}

/* Lets WAKE_SIGNAL end the wait for a request, but never a call on the backing filesystem. */
static int receive(struct fuse_session *session, struct fuse_buf *buffer)
{
	int result;

	intake_begin();
	mask_wake_signal(SIG_UNBLOCK);
	result = fuse_session_receive_buf(session, buffer);
	mask_wake_signal(SIG_BLOCK);
	if (result <= 0)
		intake_end();
	return result;
}

/* One thread at a time stays awake for the next request, and gives way to any other work. */
static void linger(struct loop *loop)
{
	struct pollfd device = {.fd = fuse_session_fd(loop->session), .events = POLLIN};
	uint64_t start = now_ns(), now = start;

	if (start < loop->crowded_until_ns || atomic_exchange(&loop->lingering, true))
		return;
	while (now < start + LINGER_NS && poll(&device, 1, 0) == 0) {
		sched_yield();
		now = now_ns();
	}
	if (now > start + CROWDED_WAIT_NS)
		loop->crowded_until_ns = now + CROWDED_PAUSE_NS;
	loop->lingering = false;
}

static void serve_one(struct server *server, const struct fuse_buf *buffer)
{
	const struct fuse_in_header *header = buffer->mem;
	struct loop *loop = server->loop;
	uint64_t begun_ns, now;
	bool lingers;

	pthread_mutex_lock(&loop->lock);
	begun_ns = now_ns();
	lingers = burst_note_start(&loop->detector, header->opcode, header->pid, begun_ns);
	set_duty(server, DUTY_SERVING);
	keep_listening(loop, begun_ns);
	pthread_mutex_unlock(&loop->lock);

	calls_take(loop->calls, buffer);

	pthread_mutex_lock(&loop->lock);
	now = now_ns();
	burst_note_end(&loop->detector, begun_ns, now);
	if (loop->on_duty[DUTY_LISTENING] && burst_is_on(&loop->detector, now)) {
		park(server);
		lingers = false;
	}
	set_duty(server, DUTY_LISTENING);
	pthread_mutex_unlock(&loop->lock);
	if (lingers)
		linger(loop);
}

static void *serve(void *argument)
{
	struct server *server = argument;
	struct loop *loop = server->loop;
	struct fuse_buf buffer = {0};

	intake_join(&loop->calls->intake);
	while (!server->dismissed) {
		int result = receive(loop->session, &buffer);

		if (result > 0) {
			serve_one(server, &buffer);
		} else if (result == -ENOMEM) {
			await_memory();
		} else if (result != -EINTR && result != -EAGAIN) {
			kill(getpid(), SIGTERM);
			break;
		}
	}
	intake_leave(&loop->calls->intake);
	free(buffer.mem);
	return NULL;
}

int loop_start(struct mount *mount, struct loop **loop)
{
	int result;

	*loop = malloc(sizeof(**loop));
	if (!*loop)
		return -ENOMEM;
	**loop = (struct loop){
		.session = mount->session,
		.calls = mount->calls,
		.max_threads = mount->calls->shares.limit + IDLE_THREADS_MIN,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.parking = PTHREAD_COND_INITIALIZER,
	};
	pthread_mutex_lock(&(*loop)->lock);
	result = add_server(*loop);
	pthread_mutex_unlock(&(*loop)->lock);
	return result;
}

/* Call it with the lock. */
static void dismiss(struct loop *loop, struct server *server)
{
	server->dismissed = true;
	LIST_REMOVE(server, link);
	LIST_INSERT_HEAD(&loop->dismissed, server, link);
	loop->count--;
	loop->on_duty[server->duty]--;
	pthread_cond_broadcast(&loop->parking);
}

/* The signal may come just before the thread starts to wait, so it is repeated. */
static bool join(struct server *server, uint64_t deadline_ns)
{
	for (unsigned int wait_us = 50; pthread_tryjoin_np(server->thread, NULL) == EBUSY;
	     wait_us = min_u64(2 * wait_us, 10000)) {
		if (now_ns() > deadline_ns)
			return false;
		pthread_kill(server->thread, WAKE_SIGNAL);
		usleep(wait_us);
	}
	free(server);
	return true;
}

/* Call it with the lock. */
static void dismiss_spare(struct loop *loop)
{
	for (struct server *server = LIST_FIRST(&loop->servers), *next;
	     server && loop->fewest_idle > IDLE_THREADS_MIN; server = next) {
		next = LIST_NEXT(server, link);
		if (server->duty != DUTY_SERVING) {
			dismiss(loop, server);
			loop->fewest_idle--;
		}
	}
	loop->fewest_idle = idle_count(loop);
	keep_listening(loop, now_ns());
}

/* A dismissed thread may yet take one request, and get stuck on it: then it is joined later. */
static bool join_dismissed(struct loop *loop, uint64_t deadline_ns)
{
	for (struct server *server = LIST_FIRST(&loop->dismissed), *next; server; server = next) {
		next = LIST_NEXT(server, link);
		LIST_REMOVE(server, link);
		if (!join(server, deadline_ns))
			LIST_INSERT_HEAD(&loop->dismissed, server, link);
	}
	return LIST_EMPTY(&loop->dismissed);
}

void loop_tidy(struct loop *loop)
{
	pthread_mutex_lock(&loop->lock);
	dismiss_spare(loop);
	pthread_mutex_unlock(&loop->lock);
	if (!LIST_EMPTY(&loop->dismissed) && join_dismissed(loop, now_ns() + JOIN_PATIENCE_NS))
		malloc_trim(0);
}

bool loop_stop(struct loop *loop, uint64_t deadline_ns)
{
	if (!loop)
		return true;
	pthread_mutex_lock(&loop->lock);
	loop->stopping = true;
	while (!LIST_EMPTY(&loop->servers))
		dismiss(loop, LIST_FIRST(&loop->servers));
	pthread_mutex_unlock(&loop->lock);
	if (!join_dismissed(loop, deadline_ns))
		return false;
	free(loop);
	return true;
}
