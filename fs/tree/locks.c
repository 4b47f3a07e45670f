/*
 * Takes locks on backing files. The daemon is one process, so each owner of POSIX locks gets a
 * descriptor of its own, with open file description locks on it. An flock goes on the open file's.
 */
#include "fs/tree/locks.h"

#include "engine/base/fd.h"
#include "fs/tree/operations.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>

/* On a read-only mount every refusal waits for a release, so not for long. */
#define BLIND_DELAY_NS (50 * NS_PER_MS)
#define POLL_NS_MIN (200 * NS_PER_US)
#define POLL_NS_MAX (20 * NS_PER_MS)

struct lock_owner {
	uint64_t id; /* stands for a process, or for an open file if it takes OFD locks */
	int fd;
	uid_t user;

	/* Guarded by the inode's lock. */
	bool may_write;		      /* `fd` takes write locks */
	_Atomic unsigned int reopens; /* how often `fd` has been replaced */
	pid_t process;
	const struct open_file *file; /* by which it last locked; NULL once it has closed that */
	unsigned int users;
	LIST_ENTRY(lock_owner) link;
};

struct attempt {
	struct waiter waiter;
	struct open_file *file;
	struct lock_owner *owner; /* in use; NULL for flock */
	struct flock range;
	int operation; /* for flock */
};

/*
 * One descriptor must serve read and write locks, whichever of its files the owner goes by. But to
 * have a file open for writing keeps others from running it, so a reader's is replaced at need.
 */
static int reopen_for_locks(const struct open_file *file)
{
	int fd = fd_reopen(file->handle.fd, (is_writer(file) ? O_RDWR : O_RDONLY) | O_NONBLOCK);

	if (fd < 0 && is_writer(file))
		fd = fd_reopen(file->handle.fd,
			       (file->handle.flags & (O_ACCMODE | O_APPEND)) | O_NONBLOCK);
	return fd;
}

static int open_for_locks(struct mount *mount, const struct open_file *file)
{
	int fd = actor_enter(mount, &file->opener);

	if (fd < 0)
		return fd;
	fd = reopen_for_locks(file);
	actor_leave(mount, &file->opener);
	/* The mode may have changed since the file was opened. */
	if (fd == -EACCES)
		fd = reopen_for_locks(file);
	if (fd == -EACCES)
		fd = fcntl(file->handle.fd, F_DUPFD_CLOEXEC, 0);
	return fd;
}

/* Takes again, on `to`, the read locks that /proc lists for `from`. */
static int copy_read_locks(int from, int to)
{
	char line[256];
	int error = 0;
	FILE *info = fopen(fd_info_path(from).text, "re");

	if (!info)
		return -errno;
	/* lock:	1: OFDLCK ADVISORY  READ -1 fe:00:131 0 EOF */
	while (!error && fgets(line, sizeof(line), info)) {
		struct flock lock = {.l_type = F_RDLCK};
		char *last;

		/* Under a delegation, the NFS client of Linux 6.1 calls it a POSIX lock. */
		if (!strstr(line, "OFDLCK") && !strstr(line, "POSIX"))
			continue;
		lock.l_start = strtoll(strchr(strrchr(line, ':'), ' '), &last, 10);
		if (!strstr(last, "EOF"))
			lock.l_len = strtoll(last, NULL, 10) - lock.l_start + 1;
		error = error_of(fcntl(to, F_OFD_SETLK, &lock));
	}
	fclose(info);
	return error;
}

/* Call the next five with the inode's lock. */

static struct lock_owner *owner_find(const struct open_inode *inode, uint64_t id)
{
	struct lock_owner *owner;

	LIST_FOREACH(owner, &inode->lock_owners, link)
		if (owner->id == id)
			break;
	return owner;
}

static struct lock_owner *owner_add(struct mount *mount, struct open_file *file, uint64_t id)
{
	struct budget *budget = &mount->tree->budget;
	struct lock_owner *owner =
		budget_allows(budget, file->handle.user) ? calloc(1, sizeof(*owner)) : NULL;

	if (!owner)
		return NULL;
	owner->id = id;
	owner->fd = open_for_locks(mount, file);
	if (owner->fd < 0) {
		free(owner);
		return NULL;
	}
	owner->user = file->handle.user;
	owner->may_write = is_writer(file);
	budget_spend(budget, owner->user, 1);
	LIST_INSERT_HEAD(&file->inode->lock_owners, owner, link);
	return owner;
}

static int owner_allow_writing(struct lock_owner *owner, const struct open_file *file)
{
	int fd = open_for_locks(file->inode->mount, file);
	int error;

	/* From here a lock that is granted on the old descriptor may be too late for the copy. */
	owner->reopens++;
	error = fd < 0 ? fd : copy_read_locks(owner->fd, fd);
	if (!error) {
		/* A waiter would keep the old locks alive. */
		fcntl(owner->fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
		error = error_of(dup3(fd, owner->fd, O_CLOEXEC));
	}
	owner->may_write = !error;
	close_fd(&fd);
	return error ? -ENOLCK : 0;
}

static void owner_free_if_unused(struct tree *tree, struct lock_owner *owner)
{
	if (owner->file || owner->users)
		return;
	LIST_REMOVE(owner, link);
	close(owner->fd);
	budget_spend(&tree->budget, owner->user, -1);
	free(owner);
}

/* Closing would not do: a waiter or a worker that is being started may have the descriptor too. */
static void owner_unlock_all(struct tree *tree, struct lock_owner *owner)
{
	fcntl(owner->fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
	owner->file = NULL;
	owner_free_if_unused(tree, owner);
}

void locks_close_file(struct tree *tree, struct open_file *file, uint64_t id)
{
	struct lock_owner *owner;

	pthread_mutex_lock(&file->inode->lock);
	owner = owner_find(file->inode, id);
	if (owner)
		owner_unlock_all(tree, owner);
	file->closed_ns = now_ns();
	pthread_mutex_unlock(&file->inode->lock);
}

void locks_release_file(struct tree *tree, struct open_file *file)
{
	struct lock_owner *owner, *next;

	pthread_mutex_lock(&file->inode->lock);
	for (owner = LIST_FIRST(&file->inode->lock_owners); owner; owner = next) {
		next = LIST_NEXT(owner, link);
		if (owner->file == file)
			owner_unlock_all(tree, owner);
	}
	if (file->has_flock)
		flock(file->handle.fd, LOCK_UN);
	file->has_flock = false;
	pthread_mutex_unlock(&file->inode->lock);
}

/* Whether another open file has locks that a close may have ended. A read-only mount sees none. */
static bool release_may_be_due(const struct tree *tree, const struct open_file *file)
{
	struct open_inode *inode = file->inode;
	uint64_t since = tree->read_only ? 0 : now_ns() - RELEASE_DELAY_MAX_NS;
	const struct lock_owner *owner;
	const struct open_file *other;
	bool due = false;

	pthread_mutex_lock(&inode->lock);
	LIST_FOREACH(other, &inode->files, link)
		due |= other != file && other->has_flock && other->closed_ns >= since;
	LIST_FOREACH(owner, &inode->lock_owners, link)
		due |= owner->file && owner->file != file && owner->file->closed_ns >= since;
	pthread_mutex_unlock(&inode->lock);
	return due;
}

/* Under the inode's lock, so that no replacement is under way. */
static unsigned int count_reopens(const struct attempt *attempt)
{
	unsigned int reopens;

	pthread_mutex_lock(&attempt->file->inode->lock);
	reopens = attempt->owner->reopens;
	pthread_mutex_unlock(&attempt->file->inode->lock);
	return reopens;
}

static int lock_range(const struct attempt *attempt, bool wait)
{
	unsigned int reopens;
	int error;

	/* A wait that outlasts the descriptor's replacement gets its lock on the old one, or EBADF.
	 */
	do {
		reopens = count_reopens(attempt);
		error = error_of(fcntl(attempt->owner->fd, wait ? F_OFD_SETLKW : F_OFD_SETLK,
				       &attempt->range));
	} while ((!error || error == -EBADF) && reopens != attempt->owner->reopens);
	return error;
}

static int attempt_once(const struct attempt *attempt, bool wait)
{
	if (attempt->owner)
		return lock_range(attempt, wait);
	return error_of(flock(attempt->file->handle.fd, attempt->operation | (wait ? 0 : LOCK_NB)));
}

static bool is_conflict(int error)
{
	return error == -EAGAIN || error == -EACCES;
}

static int attempt_by_blocking(struct waiter *waiter)
{
	int error;

	mask_wake_signal(SIG_UNBLOCK);
	error = attempt_once(container_of(waiter, struct attempt, waiter), true);
	mask_wake_signal(SIG_BLOCK);
	return error;
}

/* For FUSE filesystems, which are free to ignore an interrupt and leave the caller unkillable. */
static int attempt_by_polling(struct waiter *waiter)
{
	for (uint64_t pause_ns = POLL_NS_MIN;; pause_ns = min_u64(2 * pause_ns, POLL_NS_MAX)) {
		int error = attempt_once(container_of(waiter, struct attempt, waiter), false);

		if (!is_conflict(error))
			return error;
		if (waiter_pause(pause_ns))
			return -EINTR;
	}
}

/* A lock whose file has just been closed must not be seen to outlive it. */
static int attempt_after_releases(struct waiter *waiter)
{
	struct attempt *attempt = container_of(waiter, struct attempt, waiter);
	const struct tree *tree = tree_of(waiter->request);
	uint64_t deadline = now_ns() + (tree->read_only ? BLIND_DELAY_NS : RELEASE_DELAY_MAX_NS);

	while (release_may_be_due(tree, attempt->file) && now_ns() < deadline)
		if (waiter_pause(POLL_NS_MIN))
			return -EINTR;
	return attempt_once(attempt, false);
}

static void attempt_finish(struct waiter *waiter)
{
	struct attempt *attempt = container_of(waiter, struct attempt, waiter);
	struct open_inode *inode = attempt->file->inode;

	if (!attempt->owner)
		return;
	pthread_mutex_lock(&inode->lock);
	attempt->owner->users--;
	attempt->owner->file = attempt->file;
	pthread_mutex_unlock(&inode->lock);
}

static void attempt_and_reply(struct attempt *attempt, bool wait)
{
	bool may_wait = wait || release_may_be_due(tree_of(attempt->waiter.request), attempt->file);
	int error = attempt_once(attempt, false);
	struct attempt *copy;

	if (!wait)
		attempt->waiter.wait = attempt_after_releases;
	else if (attempt->file->inode->node->filesystem == FILESYSTEM_FUSE)
		attempt->waiter.wait = attempt_by_polling;
	else
		attempt->waiter.wait = attempt_by_blocking;
	attempt->waiter.finish = attempt_finish;
	if (may_wait && is_conflict(error)) {
		copy = malloc(sizeof(*copy));
		if (copy) {
			memcpy(copy, attempt, sizeof(*copy));
			waiter_start(&tree_of(copy->waiter.request)->waiters, &copy->waiter);
			return;
		}
		error = -ENOLCK;
	}
	attempt_finish(&attempt->waiter);
	reply_status(attempt->waiter.request, error);
}

void tree_setlk(fuse_req_t request, const struct fuse_file_info *info, const struct flock *lock,
		bool wait)
{
	struct attempt attempt = {.waiter.request = request, .file = file_of(info), .range = *lock};
	struct open_inode *inode = attempt.file->inode;
	bool unlocks = lock->l_type == F_UNLCK;

	attempt.range.l_pid = 0;
	pthread_mutex_lock(&inode->lock);
	attempt.owner = owner_find(inode, info->lock_owner);
	if (!attempt.owner && !unlocks)
		attempt.owner = owner_add(mount_of(request), attempt.file, info->lock_owner);
	if (attempt.owner && lock->l_type == F_WRLCK && !attempt.owner->may_write &&
	    owner_allow_writing(attempt.owner, attempt.file))
		attempt.owner = NULL;
	if (attempt.owner) {
		attempt.owner->users++;
		attempt.owner->file = attempt.file;
		if (!unlocks)
			attempt.owner->process = lock->l_pid;
	}
	pthread_mutex_unlock(&inode->lock);
	if (attempt.owner)
		attempt_and_reply(&attempt, wait);
	else
		reply_status(request, unlocks ? 0 : -ENOLCK);
}

void tree_flock(fuse_req_t request, const struct fuse_file_info *info, int operation)
{
	struct attempt attempt = {
		.waiter.request = request,
		.file = file_of(info),
		.operation = operation & ~LOCK_NB,
	};

	pthread_mutex_lock(&attempt.file->inode->lock);
	attempt.file->has_flock |= attempt.operation != LOCK_UN;
	pthread_mutex_unlock(&attempt.file->inode->lock);
	attempt_and_reply(&attempt, !(operation & LOCK_NB));
}

/* Asks /proc whether the descriptor holds a lock on just this range. */
static bool holds_lock(int fd, const struct flock *lock)
{
	char range[64], text[4096];
	long long start = lock->l_start;

	if (lock->l_len)
		snprintf(range, sizeof(range), " %lld %lld\n", start, start + lock->l_len - 1);
	else
		snprintf(range, sizeof(range), " %lld EOF\n", start);
	return read_text(fd_info_path(fd).text, text, sizeof(text)) > 0 && strstr(text, range);
}

void tree_getlk(fuse_req_t request, const struct fuse_file_info *info, const struct flock *lock)
{
	const struct open_file *file = file_of(info);
	const struct lock_owner *asker, *owner;
	struct flock found = *lock;
	int error;

	found.l_pid = 0;
	pthread_mutex_lock(&file->inode->lock);
	asker = owner_find(file->inode, info->lock_owner);
	error = error_of(fcntl(asker ? asker->fd : file->handle.fd, F_OFD_GETLK, &found));
	/* An OFD lock names no process. */
	LIST_FOREACH(owner, &file->inode->lock_owners, link)
		if (found.l_pid < 0 && owner != asker && holds_lock(owner->fd, &found))
			found.l_pid = owner->process;
	pthread_mutex_unlock(&file->inode->lock);
	if (found.l_pid < 0)
		found.l_pid = 0;
	if (error)
		reply_status(request, error);
	else
		fuse_reply_lock(request, &found);
}
