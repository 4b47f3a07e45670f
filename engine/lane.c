/* Keeps lanes for reuse, and carries chunks between a job's thread and the pools. */
#include "engine/lane.h"

#include "engine/run.h"

#include <errno.h>
#include <liburing.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#define IDLE_LANES_MAX 32

int lane_take(struct device *device, struct lane **taken)
{
	struct lane *lane;
	int error = 0;

	pthread_mutex_lock(&device->engine->lock);
	lane = SLIST_FIRST(&device->idle_lanes);
	if (lane) {
		SLIST_REMOVE_HEAD(&device->idle_lanes, link);
		device->idle_lane_count--;
	}
	pthread_mutex_unlock(&device->engine->lock);
	*taken = lane;
	if (lane)
		return 0;

	lane = calloc(1, sizeof(*lane));
	if (!lane)
		return -ENOMEM;
	lane->wake_fd = -1;
	STAILQ_INIT(&lane->spare);
	STAILQ_INIT(&lane->finished);
	lane->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
	if (device->context)
		error = cuda_errno(CUDA(cuStreamCreate, &lane->stream, CU_STREAM_NON_BLOCKING));
	if (error)
		lane_destroy(lane, false);
	else
		*taken = lane;
	return error;
}

void lane_put(struct device *device, struct lane *lane)
{
	bool keep;

	pthread_mutex_lock(&device->engine->lock);
	keep = device->idle_lane_count < IDLE_LANES_MAX;
	if (keep) {
		SLIST_INSERT_HEAD(&device->idle_lanes, lane, link);
		device->idle_lane_count++;
	}
	pthread_mutex_unlock(&device->engine->lock);
	if (!keep)
		lane_destroy(lane, device->context);
}

void lane_destroy(struct lane *lane, bool has_context)
{
	while (!STAILQ_EMPTY(&lane->spare)) {
		struct chunk *chunk = STAILQ_FIRST(&lane->spare);

		STAILQ_REMOVE_HEAD(&lane->spare, link);
		for (size_t i = 0; has_context && i < ARRAY_SIZE(chunk->events); i++)
			if (chunk->events[i])
				CUDA(cuEventDestroy, chunk->events[i]);
		free(chunk);
	}
	if (has_context)
		CUDA(cuStreamDestroy, lane->stream);
	if (lane->ring)
		io_uring_queue_exit(lane->ring);
	free(lane->ring);
	close_fd(&lane->wake_fd);
	pthread_mutex_destroy(&lane->lock);
	free(lane);
}

struct chunk *lane_new_chunk(struct lane *lane)
{
	struct chunk *chunk = STAILQ_FIRST(&lane->spare);

	if (!chunk)
		return calloc(1, sizeof(*chunk));
	STAILQ_REMOVE_HEAD(&lane->spare, link);
	return chunk;
}

void lane_recycle(struct lane *lane, struct chunk *chunk)
{
	chunk->slot = NULL;
	chunk->shares_slot = false;
	chunk->part = NULL;
	chunk->plan.count = 0;
	chunk->plan.used = 0;
	STAILQ_INSERT_HEAD(&lane->spare, chunk, link);
}

int lane_open_wake_fd(struct lane *lane)
{
	if (lane->wake_fd < 0)
		lane->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	return lane->wake_fd < 0 ? -errno : 0;
}

static void work_on(struct lane *lane, struct chunk *chunk)
{
	chunk->work(chunk);
	/* The wake-up is under the lock, because the lane may be freed once the chunk is seen. */
	pthread_mutex_lock(&lane->lock);
	if (lane->sleeping)
		eventfd_write(lane->wake_fd, 1);
	lane->sleeping = false;
	STAILQ_INSERT_TAIL(&lane->finished, chunk, link);
	lane->has_finished = true;
	pthread_mutex_unlock(&lane->lock);
}

static void run_task(struct task *task)
{
	struct chunk *chunk = container_of(task, struct chunk, task);

	work_on(chunk->run->lane, chunk);
}

void lane_start_task(struct lane *lane, struct chunk *chunk, struct thread_pool *pool,
		     void (*work)(struct chunk *chunk))
{
	chunk->work = work;
	chunk->task.run = run_task;
	if (!pool || lane_open_wake_fd(lane) || thread_pool_submit(pool, &chunk->task))
		work_on(lane, chunk);
}

void lane_collect(struct lane *lane, struct chunk_queue *finished)
{
	if (!lane->has_finished)
		return;
	pthread_mutex_lock(&lane->lock);
	lane->has_finished = false;
	lane->sleeping = false;
	STAILQ_CONCAT(finished, &lane->finished);
	pthread_mutex_unlock(&lane->lock);
}

void lane_sleep(struct lane *lane, uint64_t timeout_ns)
{
	struct pollfd wake = {.fd = lane->wake_fd, .events = POLLIN};
	struct timespec timeout = timespec_of_ns(timeout_ns);
	eventfd_t count;
	bool idle;

	pthread_mutex_lock(&lane->lock);
	idle = lane->sleeping = STAILQ_EMPTY(&lane->finished);
	pthread_mutex_unlock(&lane->lock);
	if (idle && ppoll(&wake, 1, &timeout, NULL) > 0)
		eventfd_read(lane->wake_fd, &count);
}
