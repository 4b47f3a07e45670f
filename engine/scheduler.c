/* Shares a budget out among files and jobs, and carries their work to threads and back. */
#include "engine/scheduler.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#define WAITERS_MAX 512
/* It bridges the gap between a loader's calls, and stays within the promised millisecond. */
#define LINGER_NS (800 * NS_PER_US)
/* Work that takes longer than this was not cached after all. */
#define POLL_MAX_NS (2 * NS_PER_MS)
/* No cached chunk takes longer, unless its thread lacks a CPU. */
#define CHUNK_NS (200 * NS_PER_US)
#define REVIEW_NS (1 * NS_PER_MS)
/* A wake-up costs the job 5 us, and this much takes a thread 70. */
#define BYTES_PER_WAKE_UP (256 * KIB)
/* If no slot has come back for this long, stuck storage holds them all. */
#define PATIENCE_NS (100 * NS_PER_MS)

struct file_share {
	struct file_key key;
	unsigned int jobs;
	unsigned int waiters;
	uint64_t bytes;
	LIST_ENTRY(file_share) link;
};

/* It lasts as long as the scheduler, so a thread may still touch it after its job has ended. */
/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): it keeps the writers apart */
struct share {
	struct task_queue queue;
	_Alignas(CACHE_LINE) struct work *_Atomic finished;
	atomic_bool sleeping;
	int wake_fd; /* an eventfd, made before the first sleep */

	/* The job's own. */
	_Alignas(CACHE_LINE) struct scheduler *scheduler;
	unsigned int on_copiers;
	uint64_t until_wake_up; /* bytes */

	/* Guarded by the scheduler's lock. */
	struct file_share *file;
	uint64_t bytes;
	unsigned int weight;
	uint64_t progress_ns; /* 0 unless it counts among the active jobs */
	LIST_ENTRY(share) link;
};

struct claimant {
	struct share *share;
	struct claim *claim;
	bool granted;
	pthread_cond_t called;
	TAILQ_ENTRY(claimant) link;
};

struct scheduler {
	struct tuning tuning;
	bool may_poll;
	struct copiers *copiers;
	struct thread_pool *waiter_pool;
	atomic_uint active_jobs; /* written under the lock */

	pthread_mutex_t lock; /* guards all that follows */
	LIST_HEAD(, share) joined, spare;
	LIST_HEAD(, file_share) files;
	TAILQ_HEAD(, claimant) claimants;
	uint64_t bytes;
	unsigned int weight;
	unsigned int waiters;
	uint64_t returned_slots;
	uint64_t review_ns;
};

struct scheduler *scheduler_create(const struct tuning *tuning, bool may_poll)
{
	struct scheduler *scheduler = malloc(sizeof(*scheduler));

	if (!scheduler)
		return NULL;
	*scheduler = (struct scheduler){
		.tuning = *tuning,
		.may_poll = may_poll,
		.copiers = copiers_create(may_poll ? LINGER_NS : 0),
		.waiter_pool = thread_pool_create("gdsfs-io", WAITERS_MAX),
		.lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP,
		.claimants = TAILQ_HEAD_INITIALIZER(scheduler->claimants),
	};
	if (scheduler->copiers && scheduler->waiter_pool) {
		copiers_set_limit(scheduler->copiers, (unsigned int)tuning->threads);
		return scheduler;
	}
	scheduler_destroy(scheduler);
	return NULL;
}

void scheduler_destroy(struct scheduler *scheduler)
{
	if (!scheduler)
		return;
	copiers_destroy(scheduler->copiers);
	thread_pool_destroy(scheduler->waiter_pool);
	for (struct share *share = LIST_FIRST(&scheduler->spare), *next; share; share = next) {
		next = LIST_NEXT(share, link);
		close_fd(&share->wake_fd);
		free(share);
	}
	free(scheduler);
}

/* The caller of each static function from here to `grant` holds the lock. */

static struct share *obtain_spare(struct scheduler *scheduler)
{
	struct share *share = LIST_FIRST(&scheduler->spare);

	if (share || !(share = aligned_alloc(CACHE_LINE, sizeof(*share))))
		return share;
	*share = (struct share){.wake_fd = -1, .scheduler = scheduler};
	copiers_add_queue(scheduler->copiers, &share->queue);
	LIST_INSERT_HEAD(&scheduler->spare, share, link);
	return share;
}

static struct file_share *obtain_file(struct scheduler *scheduler, struct file_key key)
{
	struct file_share *file;

	LIST_FOREACH(file, &scheduler->files, link)
		if (is_same_key(file->key, key))
			return file;
	file = malloc(sizeof(*file));
	if (file) {
		*file = (struct file_share){.key = key};
		LIST_INSERT_HEAD(&scheduler->files, file, link);
	}
	return file;
}

/* Each active job beyond the first takes a copier's CPU. `now` is 0 for a job that is not. */
static void set_progress(struct share *share, uint64_t now)
{
	struct scheduler *scheduler = share->scheduler;
	uint64_t threads = scheduler->tuning.threads;

	if (!share->progress_ns != !now) {
		unsigned int active = scheduler->active_jobs + (now ? 1 : -1U);

		scheduler->active_jobs = active;
		copiers_set_limit(scheduler->copiers,
				  (unsigned int)(threads + 1 - clamp_u64(active, 1, threads + 1)));
	}
	share->progress_ns = now;
}

/* Jobs and threads that have stalled stop counting, so that the others get their CPUs. */
static void note_progress(struct share *share)
{
	struct scheduler *scheduler = share->scheduler;
	uint64_t now = now_ns();
	struct share *other;

	set_progress(share, now);
	if (now < scheduler->review_ns)
		return;
	scheduler->review_ns = now + REVIEW_NS;
	LIST_FOREACH(other, &scheduler->joined, link) {
		if (other->progress_ns && other->progress_ns + STALL_NS < now) {
			set_progress(other, 0);
			other->queue.is_stalled = true;
		}
	}
	copiers_find_stalled(scheduler->copiers, now);
}

/* A job may have what the others leave unused, and in any case its even part and two chunks. */
static bool weight_fits(const struct share *share, unsigned int weight)
{
	const struct scheduler *scheduler = share->scheduler;

	return !weight || share->weight < 2 * weight || scheduler->weight + weight <= FULL_WEIGHT ||
	       (share->weight + weight) * max_u64(scheduler->active_jobs, 1) <= FULL_WEIGHT;
}

static bool bytes_fit(const struct share *share, uint64_t size)
{
	uint64_t budget = share->scheduler->tuning.staging_size;
	uint64_t free_bytes = budget - min_u64(share->scheduler->bytes, budget);

	return share->file->bytes + size <= free_bytes &&
	       (!share->bytes || (share->bytes + size) * share->file->jobs <= free_bytes);
}

static void hold(struct share *share, const struct claim *claim, int sign)
{
	uint64_t bytes = (uint64_t)sign * claim->slot.size;
	unsigned int weight = (unsigned int)sign * claim->weight;

	share->bytes += bytes;
	share->file->bytes += bytes;
	share->scheduler->bytes += bytes;
	share->weight += weight;
	share->scheduler->weight += weight;
	if (claim->weight && sign > 0)
		note_progress(share);
}

/* Takes the largest slot that fits, down to `least` bytes. */
static bool grant(struct share *share, struct claim *claim, uint64_t least)
{
	uint64_t size = claim->staging ? power_of_two_above(claim->size) : 0;

	if (!weight_fits(share, claim->weight))
		return false;
	while (size && (!bytes_fit(share, size) ||
			staging_take(claim->staging, size, false, &claim->slot))) {
		size /= 2;
		if (size < least)
			return false;
	}
	hold(share, claim, 1);
	return true;
}

struct share *scheduler_join(struct scheduler *scheduler, struct file_key key)
{
	struct file_share *file;
	struct share *share;

	pthread_mutex_lock(&scheduler->lock);
	share = obtain_spare(scheduler);
	file = share ? obtain_file(scheduler, key) : NULL;
	if (file) {
		file->jobs++;
		share->file = file;
		share->until_wake_up = 0;
		LIST_REMOVE(share, link);
		LIST_INSERT_HEAD(&scheduler->joined, share, link);
	}
	pthread_mutex_unlock(&scheduler->lock);
	return file ? share : NULL;
}

unsigned int share_active_jobs(const struct share *share)
{
	return (unsigned int)max_u64(share->scheduler->active_jobs, 1);
}

bool share_has_company(const struct share *share)
{
	return share->scheduler->active_jobs;
}

unsigned int share_threads(const struct share *share)
{
	return (unsigned int)(share->scheduler->tuning.threads + 1) / share_active_jobs(share);
}

void share_leave(struct share *share)
{
	struct scheduler *scheduler = share->scheduler;

	pthread_mutex_lock(&scheduler->lock);
	set_progress(share, 0);
	if (--share->file->jobs == 0) {
		LIST_REMOVE(share->file, link);
		free(share->file);
	}
	LIST_REMOVE(share, link);
	LIST_INSERT_HEAD(&scheduler->spare, share, link);
	pthread_mutex_unlock(&scheduler->lock);
}

int share_try_claim(struct share *share, struct claim *claim)
{
	bool granted;

	pthread_mutex_lock(&share->scheduler->lock);
	granted = grant(share, claim, claim->size);
	pthread_mutex_unlock(&share->scheduler->lock);
	return granted ? 0 : -EAGAIN;
}

/*
 * Waits until share_release grants the claim. If many files are stuck, one that holds nothing gets
 * its least slot beyond the budget. The caller holds the lock.
 */
static int wait_in_line(struct share *share, struct claim *claim, const atomic_int *stop)
{
	struct scheduler *scheduler = share->scheduler;
	struct claimant claimant = {share, claim, .called = PTHREAD_COND_INITIALIZER};
	bool hopeless = !scheduler->bytes;
	int error = 0;

	TAILQ_INSERT_TAIL(&scheduler->claimants, &claimant, link);
	while (!claimant.granted && !error && !hopeless) {
		uint64_t returned = scheduler->returned_slots;

		cond_wait_until(&claimant.called, &scheduler->lock, now_ns() + PATIENCE_NS);
		error = stop ? *stop : 0;
		hopeless = returned == scheduler->returned_slots && !share->file->bytes;
	}
	TAILQ_REMOVE(&scheduler->claimants, &claimant, link);
	pthread_cond_destroy(&claimant.called);
	if (claimant.granted)
		return 0;
	if (!error)
		error = staging_take(claim->staging, claim->least, true, &claim->slot);
	if (!error)
		hold(share, claim, 1);
	return error;
}

int share_await_claim(struct share *share, struct claim *claim, const atomic_int *stop)
{
	int error;

	pthread_mutex_lock(&share->scheduler->lock);
	error = grant(share, claim, claim->least) ? 0 : wait_in_line(share, claim, stop);
	pthread_mutex_unlock(&share->scheduler->lock);
	return error;
}

void share_release(struct share *share, struct claim *claim)
{
	struct scheduler *scheduler = share->scheduler;
	struct claimant *claimant;

	pthread_mutex_lock(&scheduler->lock);
	hold(share, claim, -1);
	scheduler->returned_slots += claim->slot.size != 0;
	staging_return(claim->staging, &claim->slot);
	TAILQ_FOREACH(claimant, &scheduler->claimants, link) {
		if (!claimant->granted &&
		    grant(claimant->share, claimant->claim, claimant->claim->least)) {
			claimant->granted = true;
			pthread_cond_signal(&claimant->called);
		}
	}
	pthread_mutex_unlock(&scheduler->lock);
	*claim = (struct claim){0};
}

static void run_work(struct task *task)
{
	struct work *work = container_of(task, struct work, queued.task);
	struct share *share = work->share;

	work->run(work);
	work->next = share->finished;
	while (!atomic_compare_exchange_weak(&share->finished, &work->next, work))
		continue;
	if (share->sleeping && atomic_exchange(&share->sleeping, false))
		eventfd_write(share->wake_fd, 1);
}

/* Counts a waiter in, unless the file would then have more than it leaves free; or out. */
static bool count_waiter(struct share *share, int change)
{
	struct scheduler *scheduler = share->scheduler;
	bool allowed;

	pthread_mutex_lock(&scheduler->lock);
	allowed = change < 0 || share->file->waiters < WAITERS_MAX - scheduler->waiters;
	if (allowed) {
		share->file->waiters += (unsigned int)change;
		scheduler->waiters += (unsigned int)change;
	}
	pthread_mutex_unlock(&scheduler->lock);
	return allowed;
}

static bool start_on_waiter(struct share *share, struct work *work)
{
	if (!count_waiter(share, 1))
		return false;
	if (thread_pool_submit(share->scheduler->waiter_pool, &work->queued.task) == 0)
		return true;
	count_waiter(share, -1);
	return false;
}

/* A small job wakes only one copier, but a row of them soon has them all awake. */
static bool start_on_copier(struct share *share, struct work *work, uint64_t bytes)
{
	if (!task_queue_push(&share->queue, &work->queued))
		return false;
	share->on_copiers++;
	if (!share->until_wake_up) {
		copiers_rouse(share->scheduler->copiers);
		share->until_wake_up = BYTES_PER_WAKE_UP;
	}
	share->until_wake_up -= min_u64(bytes, share->until_wake_up);
	return true;
}

void share_start(struct share *share, struct work *work, enum runner runner, uint64_t bytes)
{
	work->share = share;
	work->runner = runner;
	work->queued.task.run = run_work;
	if ((runner == RUN_ON_COPIER && start_on_copier(share, work, bytes)) ||
	    (runner == RUN_ON_WAITER && start_on_waiter(share, work)))
		return;
	work->runner = RUN_HERE;
	work->queued.taker = TAKER_PUSHER;
	run_work(&work->queued.task);
}

struct work *share_collect(struct share *share)
{
	struct work *finished = share->finished ? atomic_exchange(&share->finished, NULL) : NULL;

	for (const struct work *work = finished; work; work = work->next) {
		share->on_copiers -= work->runner == RUN_ON_COPIER;
		if (work->runner == RUN_ON_WAITER)
			count_waiter(share, -1);
	}
	return finished;
}

static void sleep_until_finished(struct share *share, int fd, uint64_t timeout_ns)
{
	struct pollfd fds[] = {{share->wake_fd, POLLIN, 0}, {fd, POLLIN, 0}};
	struct timespec timeout;
	eventfd_t count;

	if (share->wake_fd < 0)
		fds[0].fd = share->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	share->sleeping = share->wake_fd >= 0;
	timeout = timespec_of_ns(share->wake_fd >= 0 ? timeout_ns : min_u64(timeout_ns, NS_PER_MS));
	if (!share->finished && ppoll(fds, ARRAY_SIZE(fds), &timeout, NULL) > 0 && fds[0].revents)
		eventfd_read(share->wake_fd, &count);
	share->sleeping = false;
}

void share_wait(struct share *share, bool helps, uint64_t idle_ns, int fd, uint64_t timeout_ns)
{
	const struct scheduler *scheduler = share->scheduler;
	bool polls = share->on_copiers && scheduler->may_poll && idle_ns < POLL_MAX_NS;

	/* It never sleeps on a queue that is not empty, so no wake-up of a copier can be missed. */
	if ((helps || !polls || idle_ns >= CHUNK_NS) &&
	    task_queue_run(&share->queue, TAKER_PUSHER, !polls || idle_ns >= STEAL_NS))
		return;
	if (polls)
		cpu_relax(idle_ns >= CHUNK_NS);
	else
		sleep_until_finished(share, fd, timeout_ns);
}
