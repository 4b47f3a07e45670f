/* Opens and releases files and directories, and decides what the kernel may keep cached of them. */
#include "fs/tree/open.h"

#include "engine/base/fd.h"
#include "fs/tree/entries.h"
#include "fs/tree/locks.h"
#include "fs/tree/operations.h"
#include "fs/tree/passthrough.h"

#include <fcntl.h>
#include <gdsfs/ioctl.h>
#include <stdlib.h>
#include <sys/xattr.h>

#define OPEN_FOR_EXEC 0x20 /* the kernel's __FMODE_EXEC */

/* How long after a change a further one may leave the times as they are. */
#define FINE_TICK_NS (20 * NS_PER_MS)
#define COARSE_TICK_NS (2 * NS_PER_S)

int backing_open_flags(int asked)
{
	int flags = asked & (O_ACCMODE | O_TRUNC | O_NONBLOCK | O_SYNC | O_DSYNC | O_NOATIME);

	/* A file that can be mapped also gets writes that must not be appended. */
	return (asked & O_ACCMODE) == O_WRONLY ? flags | (asked & O_APPEND) : flags;
}

int check_open_budget(fuse_req_t request)
{
	return budget_allows(&tree_of(request)->budget, fuse_req_ctx(request)->uid) ? 0 : -ENFILE;
}

static struct open_inode *open_inode_get(struct tree *tree, struct node *node)
{
	struct open_inode *inode;

	pthread_mutex_lock(&tree->nodes.lock);
	inode = node->opened;
	if (!inode && (inode = malloc(sizeof(*inode)))) {
		*inode = (struct open_inode){.node = node, .lock = PTHREAD_MUTEX_INITIALIZER};
		LIST_INSERT_HEAD(&tree->open_inodes, inode, link);
		node->opened = inode;
		node->users++;
	}
	if (inode)
		inode->references++;
	pthread_mutex_unlock(&tree->nodes.lock);
	return inode;
}

void open_inode_put(struct tree *tree, struct open_inode *inode)
{
	bool was_last;

	pthread_mutex_lock(&tree->nodes.lock);
	was_last = --inode->references == 0;
	if (was_last) {
		LIST_REMOVE(inode, link);
		inode->node->opened = NULL;
	}
	pthread_mutex_unlock(&tree->nodes.lock);
	if (!was_last)
		return;
	node_close(&tree->nodes, inode->node);
	pthread_mutex_destroy(&inode->lock);
	free(inode);
}

void await_release(struct tree *tree, const struct node *node)
{
	uint64_t deadline = now_ns() + RELEASE_DELAY_MAX_NS;

	for (;;) {
		uint64_t closed_ns;

		pthread_mutex_lock(&tree->nodes.lock);
		closed_ns = node->opened ? node->opened->closed_ns : 0;
		pthread_mutex_unlock(&tree->nodes.lock);
		if (now_ns() > min_u64(deadline, closed_ns + RELEASE_DELAY_MAX_NS))
			return;
		usleep(200);
	}
}

static bool is_writer(const struct open_file *file)
{
	return (file->handle.flags & O_ACCMODE) != O_RDONLY;
}

static void count_writer(struct tree *tree, const struct open_file *file, int change)
{
	struct open_inode *inode = file->inode;

	if (!is_writer(file))
		return;
	pthread_mutex_lock(&tree->nodes.lock);
	inode->node->writers += (unsigned int)change;
	if (file->is_mappable_writer) {
		if (!inode->mappable_writers)
			LIST_INSERT_HEAD(&tree->dirty_inodes, inode, dirty_link);
		inode->mappable_writers += (unsigned int)change;
		if (!inode->mappable_writers)
			LIST_REMOVE(inode, dirty_link);
	}
	pthread_mutex_unlock(&tree->nodes.lock);
}

/* Whether any later change to the file is sure to change its times. */
static bool is_settled(const struct stat *st)
{
	uint64_t tick = st->st_ctim.tv_nsec ? FINE_TICK_NS : COARSE_TICK_NS;
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	return (double)(now.tv_sec - st->st_ctim.tv_sec) * NS_PER_S +
		       (double)(now.tv_nsec - st->st_ctim.tv_nsec) >
	       (double)tick;
}

static bool is_fresh_open(int flags)
{
	return (flags & GDSFS_OPEN_FRESH) == GDSFS_OPEN_FRESH;
}

void file_expire_attributes(struct mount *mount, const struct open_file *file)
{
	fuse_ino_t inode = node_id(&mount->tree->nodes, file->inode->node);

	fuse_lowlevel_notify_inval_inode(mount->session, inode, -1, 0);
}

/* Makes the kernel drop what it has cached of a file that has changed behind the mount. */
static void revalidate(struct mount *mount, struct open_file *file, struct fuse_file_info *info)
{
	struct node *node = file->inode->node;
	bool uses_cache = !file->handle.passthrough && !file->handle.is_directory;
	uint64_t stamp = 0;
	struct stat st;

	if (mount->tree->immutable) {
		info->keep_cache = !file->handle.passthrough;
		info->cache_readdir = file->handle.is_directory;
		return;
	}
	if (fstat(file->handle.fd, &st) == 0) {
		stamp = stamp_of(&st);
		file->is_setuid = st.st_mode & (S_ISUID | S_ISGID);
	}
	if (stamp != node->attributes_stamp)
		file_expire_attributes(mount, file);
	if (!uses_cache)
		return;
	/* A network filesystem's own open decides what is fresh, and its attributes may be old. */
	if (node->filesystem != FILESYSTEM_LOCAL)
		stamp = 0;
	/* The library's reads go past the cache, so its open need not be the one to drop it. */
	info->keep_cache =
		is_fresh_open(file->handle.flags) || (stamp && stamp == node->data_stamp);
	if (!info->keep_cache && stamp && is_settled(&st))
		file->data_stamp = stamp;
}

static int open_direct(struct open_file *file)
{
	int flags = file->handle.flags;

	if (!(flags & O_DIRECT) || is_fresh_open(flags) || file->handle.is_directory)
		return 0;
	file->direct_fd = fd_reopen(file->handle.fd,
				    (backing_open_flags(flags) & ~(O_TRUNC | O_APPEND)) | O_DIRECT);
	/* A file can be created with a mode that forbids a second open. It then goes by the cache.
	 */
	return file->direct_fd < 0 && file->direct_fd != -EACCES ? file->direct_fd : 0;
}

static void file_free(struct open_file *file)
{
	if (file->listing)
		closedir(file->listing);
	else
		close(file->handle.fd);
	close_fd(&file->direct_fd);
	caller_release(&file->opener.caller);
	pthread_mutex_destroy(&file->listing_lock);
	free(file);
}

/* With that of its node, though other files may share that. */
static int descriptors_of(const struct open_file *file)
{
	return file->direct_fd < 0 ? 2 : 3;
}

int file_start(struct visit *visit, struct node *node, int fd, struct fuse_file_info *info)
{
	struct tree *tree = visit->mount->tree;
	struct open_file *file = malloc(sizeof(*file));
	int error;

	if (!file) {
		close(fd);
		return -ENOMEM;
	}
	*file = (struct open_file){
		.handle = {.fd = fd, .flags = info->flags, .is_directory = node->is_directory},
		.user = fuse_req_ctx(visit->request)->uid,
		.opener = visit->actor,
		.direct_fd = -1,
		.fd_appends = backing_open_flags(info->flags) & O_APPEND,
		.listing_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	visit->actor.caller.groups = NULL;
	error = open_direct(file);
	if (!error)
		file->inode = open_inode_get(tree, node);
	if (!file->inode) {
		file_free(file);
		return error ? error : -ENOMEM;
	}
	pthread_mutex_lock(&file->inode->lock);
	passthrough_begin(visit, file, info);
	LIST_INSERT_HEAD(&file->inode->files, file, link);
	pthread_mutex_unlock(&file->inode->lock);

	file->is_mappable_writer = (info->flags & O_ACCMODE) == O_RDWR && !file->handle.passthrough;
	count_writer(tree, file, 1);
	if (info->flags & O_TRUNC)
		node->known_size = 0;
	budget_spend(&tree->budget, file->user, descriptors_of(file));
	revalidate(visit->mount, file, info);
	info->fh = (uintptr_t)&file->handle;
	return 0;
}

void file_end(struct mount *mount, struct open_file *file)
{
	struct open_inode *inode = file->inode;

	locks_release_file(mount->tree, file);
	count_writer(mount->tree, file, -1);
	pthread_mutex_lock(&inode->lock);
	LIST_REMOVE(file, link);
	passthrough_end(mount, inode);
	pthread_mutex_unlock(&inode->lock);
	budget_spend(&mount->tree->budget, file->user, -descriptors_of(file));
	file_free(file);
	open_inode_put(mount->tree, inode);
}

/* To run a program takes no right to read it, and the caller gets no descriptor. */
static int open_program(struct visit *visit)
{
	int fd, error;

	if (faccessat(AT_FDCWD, fd_path(visit->fd).text, X_OK, AT_EACCESS) < 0)
		return -errno;
	fd = fd_reopen(visit->fd, O_RDONLY);
	if (fd != -EACCES)
		return fd;
	visit_as_daemon(visit);
	fd = fd_reopen(visit->fd, O_RDONLY);
	error = visit_as_caller(visit);
	if (error)
		close_fd(&fd);
	return error ? error : fd;
}

static int open_backing(struct visit *visit, int asked)
{
	int flags = backing_open_flags(asked);
	int fd;

	if (visit->node->is_directory)
		return fd_reopen(visit->fd, O_RDONLY | O_DIRECTORY | (asked & O_NOATIME));
	if (asked & OPEN_FOR_EXEC)
		return open_program(visit);
	fd = fd_reopen(visit->fd, flags);
	/* An append-only file. */
	if (fd == -EPERM && asked & ~flags & O_APPEND)
		fd = fd_reopen(visit->fd, flags | O_APPEND);
	return fd;
}

/*
 * Whether every user may make this open. Then the caller's groups cannot matter, and to learn them
 * and take them on costs more than all the rest. A network filesystem has rules of its own.
 */
static bool is_public(const struct visit *visit, int flags)
{
	const mode_t everyone = S_IRUSR | S_IRGRP | S_IROTH;
	struct stat st;

	return visit->node->filesystem == FILESYSTEM_LOCAL &&
	       !(flags & (O_ACCMODE | O_TRUNC | O_NOATIME | OPEN_FOR_EXEC)) &&
	       fstat(visit->fd, &st) == 0 && S_ISREG(st.st_mode) &&
	       (st.st_mode & everyone) == everyone &&
	       getxattr(fd_path(visit->fd).text, "system.posix_acl_access", NULL, 0) < 0 &&
	       errno == ENODATA;
}

static int begin_opening(struct visit *visit, fuse_req_t request, fuse_ino_t inode, int flags)
{
	const struct tree *tree = tree_of(request);
	int error = visit_open(visit, request, inode);

	if (error)
		return error;
	/* A caller whom the daemon cannot see is refused here as it is at every lookup. */
	if (acts_as_daemon(request) || !daemon_sees(&tree->rights, fuse_req_ctx(request)->pid) ||
	    !is_public(visit, flags))
		return visit_as_caller(visit);
	/* Passthrough lends the opener's credentials to later writers, so root's will not do. */
	if (!tree->read_only && !tree->no_passthrough)
		return visit_as_bare_user(visit);
	visit->actor.is_daemon = true;
	return 0;
}

/* The reply comes before the way back to the daemon's rights, which takes as long as the open. */
static int open_and_reply(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
	struct visit visit;
	int result = begin_opening(&visit, request, inode, info->flags);
	bool is_lost;

	if (!result)
		result = open_backing(&visit, info->flags);
	if (result >= 0)
		result = file_start(&visit, visit.node, result, info);
	is_lost = !result && fuse_reply_open(request, info);
	visit_end(&visit);
	if (is_lost)
		file_end(visit.mount, file_of(info));
	return result;
}

void tree_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
	int error = check_open_budget(request);

	/* The kernel no longer sees to this once root has remounted by hand. */
	if (tree_of(request)->read_only && info->flags & (O_ACCMODE | O_TRUNC))
		error = -EROFS;
	if (!error)
		error = node_check_path(request, node_of(&tree_of(request)->nodes, inode));
	if (!error)
		error = open_and_reply(request, inode, info);
	if (error)
		reply_status(request, error);
}

void tree_flush(fuse_req_t request, const struct fuse_file_info *info)
{
	struct tree *tree = tree_of(request);
	struct open_file *file = file_of(info);
	int error = 0;

	/* Spares every later close a round trip. Read locks then last until the file is released.
	 */
	if (tree->read_only) {
		fuse_reply_err(request, ENOSYS);
		return;
	}
	/* A network filesystem writes back and reports errors at each close. */
	if (is_writer(file)) {
		int copy = fcntl(file->handle.fd, F_DUPFD_CLOEXEC, 0);
		struct stat st;

		error = error_of(copy < 0 ? fdatasync(file->handle.fd) : close(copy));
		/* Now, because by its release the file may have grown behind the mount. */
		if (fstat(file->handle.fd, &st) == 0)
			file->inode->node->known_size = st.st_size;
	}
	locks_close_file(tree, file, info->lock_owner);
	file->inode->closed_ns = now_ns();
	reply_status(request, error);
}

void tree_release(fuse_req_t request, const struct fuse_file_info *info)
{
	file_end(mount_of(request), file_of(info));
	reply_status(request, 0);
}
