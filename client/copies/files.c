/* Opens mapped files again by their paths. A thread reads ahead in them, and closes idle ones. */
#include "client/copies/files.h"

#include "client/copies/context.h"
#include "client/copies/summary.h"
#include "client/copies/walk.h"
#include "engine/base/folios.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <sys/vfs.h>

/* An open file keeps its mount busy and, once deleted, its space. */
#define IDLE_NS (1 * NS_PER_S)
/* Mounts hear of the reads this often, since a process may end without a chance to tell them. */
#define TICK_NS (100 * NS_PER_MS)
/* The descriptors count against the program's limit. */
#define SOURCES_MAX 32

struct source {
	struct gdsfs_file *file;
	/* A page of it, mapped so that the kernel names it as it names the program's mapping. */
	void *witness;
	struct mapped_id id;
	bool on_overlay;
	atomic_bool is_resident; /* its latest read came from a copy in GPU memory */

	/* Guarded by `lock`. */
	unsigned int users;
	uint64_t used_ns;
	struct walk walk;
	struct stretch ahead; /* for the thread to load */
	TAILQ_ENTRY(source) link;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the next four */
static pthread_cond_t has_work;
static TAILQ_HEAD(source_list, source) sources = TAILQ_HEAD_INITIALIZER(sources); /* latest first */
static unsigned int source_count; /* with those that are being opened or closed */
static bool thread_runs;

/* No mapping of this process is older. */
static struct timespec loaded_at;

__attribute__((constructor)) static void initialize(void)
{
	pthread_condattr_t monotonic;

	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_cond_init(&has_work, &monotonic);
	clock_gettime(CLOCK_REALTIME_COARSE, &loaded_at);
}

/* To close any descriptor of a file would drop the program's fcntl locks on it. */
static bool is_locked(const struct source *source)
{
	struct flock any = {.l_type = F_WRLCK, .l_whence = SEEK_SET};

	return fcntl(gdsfs_file_fd(source->file), F_OFD_GETLK, &any) == 0 && any.l_type != F_UNLCK;
}

/* As a data loader's batches in /dev/shm are, whose space must not pile up. It never waits. */
static bool is_deleted(const struct source *source)
{
	struct statx info;

	return statx(gdsfs_file_fd(source->file), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC,
		     STATX_NLINK, &info) == 0 &&
	       !info.stx_nlink;
}

/*
 * Closes the longest idle file that by `at_ns` had been idle for `idle_ns`, or is deleted. One that
 * is locked counts as used now instead. Returns false if there is none. It drops the lock
 * meanwhile.
 */
static bool retire_one(uint64_t at_ns, uint64_t idle_ns)
{
	struct source *source;
	bool stays;

	TAILQ_FOREACH_REVERSE(source, &sources, source_list, link)
	if (!source->users && source->used_ns < at_ns &&
	    (at_ns - source->used_ns > idle_ns || is_deleted(source)))
		break;
	if (!source)
		return false;
	TAILQ_REMOVE(&sources, source, link);
	pthread_mutex_unlock(&lock);
	stays = is_locked(source);
	if (!stays) {
		if (source->witness != MAP_FAILED)
			munmap(source->witness, page_size());
		gdsfs_file_close(source->file);
		free(source);
	}
	pthread_mutex_lock(&lock);
	if (stays) {
		source->used_ns = now_ns();
		TAILQ_INSERT_HEAD(&sources, source, link);
	} else {
		source_count--;
	}
	return true;
}

/* Returns false if no file wants it. It drops the lock meanwhile. */
static bool load_ahead(void)
{
	struct source *source;
	uint64_t start, length;

	TAILQ_FOREACH(source, &sources, link)
		if (source->ahead.start < source->ahead.end)
			break;
	if (!source)
		return false;
	start = source->ahead.start;
	length = source->ahead.end - start;
	source->ahead = (struct stretch){0};
	source->users++;
	pthread_mutex_unlock(&lock);
	if (gdsfs_file_advise(source->file, GDSFS_ADVISE_CACHED, start, length, 0) <
	    (int64_t)length) {
		folios_load(gdsfs_file_fd(source->file), start, length);
		gdsfs_file_advise(source->file, GDSFS_ADVISE_PREFETCH, start, length, 0);
	}
	pthread_mutex_lock(&lock);
	source->users--;
	return true;
}

static void *tend_sources(void *unused)
{
	uint64_t tick_ns = now_ns() + TICK_NS;

	pthread_setname_np(pthread_self(), "gdsfs-ahead");
	pthread_mutex_lock(&lock);
	while (source_count) {
		struct timespec tick = timespec_of_ns(tick_ns);

		if (!load_ahead())
			pthread_cond_timedwait(&has_work, &lock, &tick);
		if (now_ns() < tick_ns)
			continue;
		pthread_mutex_unlock(&lock);
		gdsfs_context_flush(shared_context());
		pthread_mutex_lock(&lock);
		while (retire_one(tick_ns, IDLE_NS))
			;
		tick_ns = now_ns() + TICK_NS;
	}
	thread_runs = false;
	pthread_mutex_unlock(&lock);
	return unused;
}

/* The program's signals stay with its own threads. */
static bool start_thread(void)
{
	sigset_t all, saved;
	pthread_t thread;
	bool started;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	started = pthread_create(&thread, NULL, tend_sources, NULL) == 0;
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (started)
		pthread_detach(thread);
	return started;
}

/* Counts one more file, if there is room for it and a thread to close it. */
static bool reserve_source(void)
{
	uint64_t began_ns = now_ns();
	bool reserved;

	pthread_mutex_lock(&lock);
	while (retire_one(began_ns, source_count < SOURCES_MAX ? IDLE_NS : 0))
		;
	thread_runs = thread_runs || start_thread();
	reserved = thread_runs && source_count < SOURCES_MAX;
	source_count += reserved;
	pthread_mutex_unlock(&lock);
	return reserved;
}

/* To open a device may do something, so only a regular file is opened. */
static struct gdsfs_file *open_regular(const char *path)
{
	struct gdsfs_file *file = NULL;
	struct stat info;

	if (lstat(path, &info) == 0 && S_ISREG(info.st_mode) &&
	    gdsfs_file_open(shared_context(), path, O_RDONLY | O_NOFOLLOW, 0, &file) < 0)
		file = NULL;
	return file;
}

static void identify(struct source *source)
{
	int fd = gdsfs_file_fd(source->file);
	struct statfs filesystem;
	struct vm_area mapping;

	source->on_overlay =
		fstatfs(fd, &filesystem) < 0 || filesystem.f_type == OVERLAYFS_SUPER_MAGIC;
	source->witness = mmap(NULL, page_size(), PROT_NONE, MAP_PRIVATE, fd, 0);
	if (mapping_at((uintptr_t)source->witness, &mapping))
		source->id = mapping.id;
}

/* Whatever the path names by now joins the list, and is closed like any other file. */
static struct source *open_source(const char *path)
{
	struct source *source = calloc(1, sizeof(*source));

	if (!source || !reserve_source()) {
		free(source);
		return NULL;
	}
	source->file = open_regular(path);
	if (source->file)
		identify(source);
	pthread_mutex_lock(&lock);
	if (source->file) {
		source->users = 1;
		TAILQ_INSERT_HEAD(&sources, source, link);
	} else {
		source_count--;
		free(source);
		source = NULL;
	}
	pthread_mutex_unlock(&lock);
	return source;
}

static struct source *find_source(struct mapped_id id)
{
	struct source *source;

	pthread_mutex_lock(&lock);
	TAILQ_FOREACH(source, &sources, link)
		if (is_same_id(source->id, id))
			break;
	if (source)
		source->users++;
	pthread_mutex_unlock(&lock);
	return source;
}

/*
 * Returns `source`, or puts it and returns NULL. The paths are compared too, as they are now,
 * because the subvolumes of btrfs and some FUSE filesystems repeat inode numbers.
 */
static struct source *keep_if_same(struct source *source, const struct vm_area *mapping)
{
	struct vm_area own;

	if (!source || (mapping_at((uintptr_t)source->witness, &own) &&
			is_same_id(own.id, mapping->id) && strcmp(own.path, mapping->path) == 0))
		return source;
	source_put(source);
	return NULL;
}

/* When overlayfs copies a file up, reads go to the new copy, while mappings keep the old one. */
static bool may_be_copied_up(const struct source *source)
{
	struct stat info;

	if (!source->on_overlay)
		return false;
	if (fstat(gdsfs_file_fd(source->file), &info) < 0)
		return true;
	return info.st_ctim.tv_sec == loaded_at.tv_sec ? info.st_ctim.tv_nsec >= loaded_at.tv_nsec
						       : info.st_ctim.tv_sec > loaded_at.tv_sec;
}

enum verdict source_take(const struct vm_area *mapping, struct source **source)
{
	if (!shared_context())
		return VERDICT_BAD_SETTINGS;
	*source = keep_if_same(find_source(mapping->id), mapping)
			  ?: keep_if_same(open_source(mapping->path), mapping);
	if (!*source)
		return VERDICT_UNOPENED;
	if (!may_be_copied_up(*source))
		return VERDICT_SERVED;
	source_put(*source);
	return VERDICT_OVERLAY;
}

void source_put(struct source *source)
{
	pthread_mutex_lock(&lock);
	source->users--;
	source->used_ns = now_ns();
	TAILQ_REMOVE(&sources, source, link);
	TAILQ_INSERT_HEAD(&sources, source, link);
	pthread_mutex_unlock(&lock);
}

void source_read_ahead(struct source *source, uint64_t offset, uint64_t length)
{
	struct stretch wanted;

	/* Neither dma nor a resident copy uses the page cache. */
	if (!(read_flags() & GDSFS_ENGINE_COMPAT) || source->is_resident)
		return;
	pthread_mutex_lock(&lock);
	wanted = walk_step(&source->walk, (struct stretch){offset, offset + length});
	if (wanted.start < wanted.end) {
		if (source->ahead.end != wanted.start)
			source->ahead.start = wanted.start;
		source->ahead.end = wanted.end;
		pthread_cond_signal(&has_work);
	}
	pthread_mutex_unlock(&lock);
}

int64_t source_read(struct source *source, struct gdsfs_io *ios, size_t count)
{
	struct gdsfs_result result = {0};
	int64_t bytes;

	for (size_t i = 0; i < count; i++)
		ios[i].file = source->file;
	bytes = gdsfs_read_batch(shared_context(), ios, count, NULL, read_flags(), &result);
	source->is_resident = result.routes == 1U << GDSFS_ROUTE_RESIDENT;
	if (bytes < 0)
		summary_note_error(gdsfs_error_text());
	return bytes;
}

bool source_lacks_resident_copy(struct mapped_id id)
{
	struct source *source = find_source(id);
	bool lacks = source && !source->is_resident;

	if (source)
		source_put(source);
	return lacks;
}
