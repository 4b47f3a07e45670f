/* Maps and locks held ranges, and follows their files as these change or are deleted. */
#include "fs/transfer/holds.h"

#include "engine/base/identity.h"
#include "fs/transfer/pinned.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define SWEEP_NS (1 * NS_PER_S)
/* Where mlock is refused, pages are touched this often, which keeps them from being evicted. */
#define TOUCH_NS (30 * NS_PER_S)
/* Half of the kernel's default limit on mappings. */
#define SPANS_MAX 32768

struct span {
	uint64_t offset; /* at a page's start */
	uint64_t length; /* whole pages */
	void *mapping;
	bool locked;
	LIST_ENTRY(span) link;
};

/* What one user holds of one file. */
struct hold {
	struct user *user;
	int fd;
	struct stat version;
	LIST_HEAD(, span) spans; /* they do not overlap */
	LIST_ENTRY(hold) link;
};

struct holds {
	struct transfers *service;
	pthread_mutex_t lock; /* guards all that follows; taken before the service's */
	pthread_cond_t stop;
	bool stopping, sweeping, warned;
	pthread_t sweeper;
	LIST_HEAD(, hold) list;
	uint64_t hold_count, span_count;
};

/* The bytes of [start, end) that the hold has, as far as the file reaches. */
static uint64_t held_within(const struct hold *hold, uint64_t start, uint64_t end)
{
	const struct span *span;
	uint64_t bytes = 0;

	end = min_u64(end, (uint64_t)hold->version.st_size);
	LIST_FOREACH(span, &hold->spans, link) {
		/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow the list */
		uint64_t from = max_u64(span->offset, start);

		bytes += max_u64(min_u64(span->offset + span->length, end), from) - from;
	}
	return bytes;
}

static void drop_span(struct holds *holds, struct span *span)
{
	LIST_REMOVE(span, link);
	munmap(span->mapping, span->length);
	free(span);
	holds->span_count--;
}

/* Publishes the hold's size, and frees it if it is empty. */
static void settle(struct holds *holds, struct hold *hold)
{
	struct transfers *service = holds->service;

	pthread_mutex_lock(&service->lock);
	pinned_set_by_user(service, hold->user, &hold->version, held_within(hold, 0, UINT64_MAX));
	pthread_mutex_unlock(&service->lock);
	if (LIST_EMPTY(&hold->spans)) {
		LIST_REMOVE(hold, link);
		hold->user->held_files--;
		close(hold->fd);
		free(hold);
		holds->hold_count--;
	}
}

static uint64_t drop_within(struct holds *holds, struct hold *hold, uint64_t start, uint64_t end)
{
	uint64_t before = held_within(hold, 0, UINT64_MAX), dropped;

	for (struct span *span = LIST_FIRST(&hold->spans), *next; span; span = next) {
		next = LIST_NEXT(span, link);
		if (span->offset < end && start < span->offset + span->length)
			drop_span(holds, span);
	}
	dropped = before - held_within(hold, 0, UINT64_MAX);
	settle(holds, hold);
	return dropped;
}

/* Never by touching the mapping: the file may have shrunk, and that would be SIGBUS. */
static int load(const struct hold *hold, struct span *span)
{
	uint64_t length = readable_length(&hold->version, span->offset, span->length);

	/* By number, because the sanitizers turn mlock into nothing. */
	span->locked = syscall(SYS_mlock, span->mapping, length) == 0;
	if (span->locked || madvise(span->mapping, length, MADV_POPULATE_READ) == 0)
		return 0;
	return errno == EFAULT ? -EIO : -ENOMEM;
}

/* What lies past the end is not charged to the budget, so must not come back if the file grows. */
static void clip_spans(struct holds *holds, struct hold *hold)
{
	for (struct span *span = LIST_FIRST(&hold->spans), *next; span; span = next) {
		uint64_t kept = align_up(
			readable_length(&hold->version, span->offset, span->length), page_size());

		next = LIST_NEXT(span, link);
		if (!kept) {
			drop_span(holds, span);
		} else if (kept < span->length) {
			munmap((char *)span->mapping + kept, span->length - kept);
			span->length = kept;
		}
	}
}

static void sweep_hold(struct holds *holds, struct hold *hold, bool touch)
{
	struct span *span;
	struct stat now;
	bool changed;

	/* A mapping keeps a deleted file's space. */
	if (fstat(hold->fd, &now) < 0 || !now.st_nlink) {
		drop_within(holds, hold, 0, UINT64_MAX);
		return;
	}
	changed = !same_version(&now, &hold->version);
	hold->version = now;
	clip_spans(holds, hold);
	LIST_FOREACH(span, &hold->spans, link)
		if (changed || (touch && !span->locked))
			/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow the list */
			load(hold, span);
	if (changed)
		settle(holds, hold);
}

static void *sweep(void *argument)
{
	struct holds *holds = argument;
	uint64_t touched_ns = now_ns();

	pthread_mutex_lock(&holds->lock);
	while (!holds->stopping) {
		bool touch = now_ns() - touched_ns > TOUCH_NS;

		for (struct hold *hold = LIST_FIRST(&holds->list), *next; hold; hold = next) {
			next = LIST_NEXT(hold, link);
			sweep_hold(holds, hold, touch);
		}
		if (touch)
			touched_ns = now_ns();
		cond_wait_until(&holds->stop, &holds->lock, now_ns() + SWEEP_NS);
	}
	pthread_mutex_unlock(&holds->lock);
	return NULL;
}

struct holds *holds_create(struct transfers *service)
{
	struct holds *holds = calloc(1, sizeof(*holds));

	if (holds) {
		holds->service = service;
		pthread_mutex_init(&holds->lock, NULL);
		pthread_cond_init(&holds->stop, NULL);
	}
	return holds;
}

void holds_destroy(struct holds *holds)
{
	if (!holds)
		return;
	pthread_mutex_lock(&holds->lock);
	holds->stopping = true;
	pthread_cond_signal(&holds->stop);
	pthread_mutex_unlock(&holds->lock);
	if (holds->sweeping)
		pthread_join(holds->sweeper, NULL);
	for (struct hold *hold = LIST_FIRST(&holds->list), *next; hold; hold = next) {
		next = LIST_NEXT(hold, link);
		drop_within(holds, hold, 0, UINT64_MAX);
	}
	free(holds);
}

static bool is_of_file(const struct hold *hold, const struct stat *file)
{
	return hold->version.st_ino == file->st_ino && hold->version.st_dev == file->st_dev;
}

static struct hold *find_hold(struct holds *holds, const struct hold_range *range)
{
	struct hold *hold;

	LIST_FOREACH(hold, &holds->list, link)
		if (hold->user == range->user && is_of_file(hold, range->file))
			break;
	return hold;
}

static int check_budget(struct holds *holds, const struct hold_range *range)
{
	struct transfers *service = holds->service;
	const struct hold *hold = find_hold(holds, range);
	uint64_t wanted = range->length;
	bool fits;

	if (hold)
		wanted -= held_within(hold, range->offset, range->offset + range->length);
	pthread_mutex_lock(&service->lock);
	fits = service->held_bytes + wanted <= service->pin_budget &&
	       range->user->held_bytes + wanted <=
		       service_pin_share(service, range->user, service->pin_budget);
	pthread_mutex_unlock(&service->lock);
	return fits || !wanted ? 0 : -EDQUOT;
}

int holds_check(struct holds *holds, const struct hold_range *range)
{
	int error;

	pthread_mutex_lock(&holds->lock);
	error = check_budget(holds, range);
	pthread_mutex_unlock(&holds->lock);
	return error;
}

static int obtain_hold(struct holds *holds, const struct hold_range *range, struct hold **obtained)
{
	struct hold *hold = find_hold(holds, range);
	uint64_t most = holds->service->descriptor_share;

	*obtained = hold;
	if (hold)
		return 0;
	if (holds->hold_count >= most ||
	    range->user->held_files >= service_pin_share(holds->service, range->user, most))
		return -EMFILE;
	if (!holds->sweeping && thread_start(&holds->sweeper, "gdsfsd-holds", sweep, holds))
		return -ENOMEM;
	holds->sweeping = true;
	hold = calloc(1, sizeof(*hold));
	if (!hold)
		return -ENOMEM;
	hold->fd = fcntl(range->fd, F_DUPFD_CLOEXEC, 0);
	if (hold->fd < 0) {
		free(hold);
		return -EMFILE;
	}
	hold->user = range->user;
	hold->version = *range->file;
	LIST_INSERT_HEAD(&holds->list, hold, link);
	holds->hold_count++;
	hold->user->held_files++;
	*obtained = hold;
	return 0;
}

static int add_span(struct holds *holds, struct hold *hold, uint64_t start, uint64_t end)
{
	struct span *span = holds->span_count < SPANS_MAX ? calloc(1, sizeof(*span)) : NULL;
	int error;

	if (!span)
		return -ENOMEM;
	span->offset = start;
	span->length = end - start;
	span->mapping = mmap(NULL, span->length, PROT_READ, MAP_SHARED, hold->fd, (off_t)start);
	if (span->mapping == MAP_FAILED) {
		free(span);
		return errno == ENOMEM ? -ENOMEM : -EOPNOTSUPP;
	}
	LIST_INSERT_HEAD(&hold->spans, span, link);
	holds->span_count++;
	error = load(hold, span);
	if (error) {
		drop_span(holds, span);
	} else if (!span->locked && !holds->warned) {
		holds->warned = true;
		log_event(
			holds->service->mount->log, LOG_WARNING, LOG_EVERYONE,
			"mlock is refused, so pinned files are only kept recently used, and memory "
			"pressure can evict them; raise the memlock limit of gdsfsd");
	}
	return error;
}

/* Where the held stretch or the gap that starts at `at` ends. */
static uint64_t next_boundary(const struct hold *hold, uint64_t at, uint64_t end, bool *held)
{
	const struct span *span;

	LIST_FOREACH(span, &hold->spans, link) {
		*held = span->offset <= at && at < span->offset + span->length;
		if (*held)
			return span->offset + span->length;
		if (span->offset > at)
			end = min_u64(end, span->offset);
	}
	return end;
}

int holds_add(struct holds *holds, const struct hold_range *range)
{
	uint64_t at = align_down(range->offset, page_size());
	uint64_t end = align_up(range->offset + range->length, page_size());
	struct hold *hold = NULL;
	int error;

	pthread_mutex_lock(&holds->lock);
	error = check_budget(holds, range);
	if (!error)
		error = obtain_hold(holds, range, &hold);
	if (!error) {
		hold->version.st_size =
			range->file->st_size; /* the sweep sees to any other change */
		clip_spans(holds, hold);
	}
	while (!error && at < end) {
		bool held = false;
		uint64_t next = next_boundary(hold, at, end, &held);

		if (!held)
			error = add_span(holds, hold, at, next);
		at = next;
	}
	if (hold)
		settle(holds, hold);
	pthread_mutex_unlock(&holds->lock);
	return error;
}

uint64_t holds_drop(struct holds *holds, const struct hold_range *range)
{
	bool all = is_administrator(holds->service, range->user->uid);
	uint64_t dropped = 0;

	pthread_mutex_lock(&holds->lock);
	for (struct hold *hold = LIST_FIRST(&holds->list), *next; hold; hold = next) {
		next = LIST_NEXT(hold, link);
		if ((all || hold->user == range->user) && is_of_file(hold, range->file))
			dropped = max_u64(dropped, drop_within(holds, hold, range->offset,
							       range->offset + range->length));
	}
	pthread_mutex_unlock(&holds->lock);
	return dropped;
}
