/*
 * Runs what the streams have queued: one thread for host functions, and one for all else. The head
 * of a stream gets a random delay once nothing holds it back, so streams overtake one another.
 */
#include "engine/base/threads.h"
#include "tests/doubles/cuda/double.h"

#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

struct runner {
	bool host_functions;
	pthread_cond_t wake;
};

static struct runner runners[] = {{false, PTHREAD_COND_INITIALIZER},
				  {true, PTHREAD_COND_INITIALIZER}};

struct work *work_clone(const struct work *work)
{
	struct work *clone = must(malloc(sizeof(*clone)));

	*clone = *work;
	if (work->staged)
		clone->staged = memcpy(must(malloc(work->size)), work->staged, work->size);
	if (work->to.region)
		work->to.region->users++;
	if (work->from.region)
		work->from.region->users++;
	return clone;
}

void work_free(struct work *work)
{
	region_put(work->to.region);
	region_put(work->from.region);
	free(work->staged);
	free(work);
}

static bool has_work_up_to(const struct CUstream_st *stream, uint64_t serial)
{
	return !TAILQ_EMPTY(&stream->queue) && TAILQ_FIRST(&stream->queue)->serial <= serial;
}

bool is_reached(struct mark mark)
{
	const struct CUstream_st *stream;

	LIST_FOREACH(stream, &driver.streams, link)
		if (stream->id == mark.stream_id)
			return !has_work_up_to(stream, mark.serial);
	return true;
}

/* The legacy stream and the blocking streams of its context wait for each other's earlier work. */
static bool is_held_back(const struct CUstream_st *stream, const struct work *work)
{
	const struct CUstream_st *other;

	if (work->kind == WORK_WAIT && !is_reached(work->awaited))
		return true;
	if (!stream->blocking)
		return false;
	LIST_FOREACH(other, &driver.streams, link)
		if (other->context == stream->context && other->blocking &&
		    other->legacy != stream->legacy && has_work_up_to(other, work->serial))
			return true;
	return false;
}

static uint64_t delay_of(const struct work *work)
{
	if (work->kind == WORK_COPY || work->kind == WORK_FILL)
		return copy_delay_ns();
	return work->kind == WORK_SPIN ? work->size : 0;
}

/* Returns the stream whose head this runner should take first, due or not. */
static CUstream next_stream(const struct runner *runner)
{
	CUstream first = NULL;
	CUstream stream;

	LIST_FOREACH(stream, &driver.streams, link) {
		struct work *work = TAILQ_FIRST(&stream->queue);

		if (!work || (work->kind == WORK_HOST_FUNCTION) != runner->host_functions)
			continue;
		if (!work->due_ns && is_held_back(stream, work))
			continue;
		if (!work->due_ns)
			work->due_ns = now_ns() + delay_of(work);
		if (!first || work->due_ns < TAILQ_FIRST(&first->queue)->due_ns)
			first = stream;
	}
	return first;
}

static bool is_revoked(struct place place)
{
	return place.region && place.region->revoked;
}

/* After a sticky error nothing runs any more but callbacks. */
static void run(const struct work *work)
{
	CUresult status = driver.sticky_error;
	bool succeeded = true;

	if (is_revoked(work->to) || is_revoked(work->from))
		driver.sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
	if ((driver.sticky_error && !work->callback) || work->kind == WORK_SPIN ||
	    work->kind == WORK_WAIT)
		return;
	if (work->kind == WORK_RECORD) {
		stamp_event(work->event_id);
		return;
	}
	pthread_mutex_unlock(&driver.lock);
	if (work->callback)
		work->callback(work->handle, status, work->argument);
	else if (work->kind == WORK_HOST_FUNCTION)
		work->function(work->argument);
	else
		succeeded = run_copy(work);
	pthread_mutex_lock(&driver.lock);
	if (!succeeded)
		driver.sticky_error = CUDA_ERROR_ILLEGAL_ADDRESS;
}

void engine_reap(CUstream stream)
{
	if (stream->destroyed && TAILQ_EMPTY(&stream->queue)) {
		LIST_REMOVE(stream, link);
		free(stream);
	}
}

static void finish_head(CUstream stream)
{
	struct work *work = TAILQ_FIRST(&stream->queue);

	run(work);
	TAILQ_REMOVE(&stream->queue, work, link);
	work_free(work);
	engine_reap(stream);
	pthread_cond_broadcast(&driver.progress);
	for (size_t i = 0; i < ARRAY_SIZE(runners); i++)
		if (next_stream(&runners[i]))
			pthread_cond_signal(&runners[i].wake);
}

static void *serve(void *argument)
{
	struct runner *runner = argument;

	prctl(PR_SET_TIMERSLACK, 1);
	forbid_calls_on_this_thread();
	pthread_mutex_lock(&driver.lock);
	for (;;) {
		CUstream stream = next_stream(runner);

		if (!stream)
			pthread_cond_wait(&runner->wake, &driver.lock);
		else if (TAILQ_FIRST(&stream->queue)->due_ns > now_ns())
			cond_wait_until(&runner->wake, &driver.lock,
					TAILQ_FIRST(&stream->queue)->due_ns);
		else
			finish_head(stream);
	}
	return NULL;
}

CUresult engine_start(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(runners); i++) {
		pthread_t thread;

		if (thread_start(&thread, "cuda-double", serve, &runners[i]))
			return CUDA_ERROR_OPERATING_SYSTEM;
		pthread_detach(thread);
	}
	return CUDA_SUCCESS;
}

void engine_queue(CUstream stream, const struct work *work)
{
	struct work *queued = work_clone(work);

	queued->serial = ++driver.last_serial;
	if (TAILQ_EMPTY(&stream->queue))
		pthread_cond_signal(&runners[work->kind == WORK_HOST_FUNCTION].wake);
	TAILQ_INSERT_TAIL(&stream->queue, queued, link);
}

CUresult wait_for_mark(struct mark mark)
{
	while (!is_reached(mark))
		pthread_cond_wait(&driver.progress, &driver.lock);
	return driver.sticky_error;
}

static bool is_context_busy(CUcontext context, uint64_t serial)
{
	const struct CUstream_st *stream;

	LIST_FOREACH(stream, &driver.streams, link)
		if ((!context || stream->context == context) && has_work_up_to(stream, serial))
			return true;
	return false;
}

CUresult wait_for_context(CUcontext context)
{
	uint64_t serial = driver.last_serial;

	while (is_context_busy(context, serial))
		pthread_cond_wait(&driver.progress, &driver.lock);
	return driver.sticky_error;
}
