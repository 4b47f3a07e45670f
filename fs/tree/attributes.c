/*
 * Reads and changes attributes. An O_PATH descriptor's name in /proc stands for the inode itself,
 * even for a symlink, so no call here can be led elsewhere.
 */
#include "engine/base/fd.h"
#include "fs/tree/change.h"
#include "fs/tree/entries.h"
#include "fs/tree/open.h"
#include "fs/tree/operations.h"
#include "fs/tree/size_floor.h"

#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <sys/statvfs.h>

#define SET_OWNER (FUSE_SET_ATTR_UID | FUSE_SET_ATTR_GID)
#define SET_TIMES (FUSE_SET_ATTR_ATIME | FUSE_SET_ATTR_MTIME)

/* The kernel writes no page back during a truncation, so then none may be waited for. */
static void end_with_attributes(struct operation_scope *scope, int error, bool truncated)
{
	struct tree *tree = scope->mount->tree;
	double seconds = 0;
	struct stat st;

	if (!error)
		error = error_of(fstat(scope->fd, &st));
	if (!error && scope->node == root_of(&tree->nodes))
		root_remember_attributes(&tree->root_memory, &st);
	if (!error && truncated) {
		st.st_ino = shown_inode(tree, st.st_dev, st.st_ino);
		size_floor_lower(scope->mount, scope->node, (uint64_t)st.st_size);
	} else if (!error) {
		show_attributes(scope->mount, scope->node, &st);
		seconds = attribute_seconds(tree, scope->node);
	}
	scope_end(scope);
	if (error)
		reply_status(scope->request, error);
	else
		fuse_reply_attr(scope->request, &st, seconds);
}

/* The kernel names the open file when it asks for a read or a seek, and none for stat. */
void tree_getattr(fuse_req_t request, fuse_ino_t inode, const struct fuse_file_info *info)
{
	struct operation_scope scope;
	int error = scope_open(&scope, request, inode);

	if (!error && info) {
		const struct open_file *file = file_of(info);

		if (reads_by_cache(file))
			tail_readers_note(&file->inode->tail_readers);
		cache_await_drops(file->inode);
	}
	end_with_attributes(&scope, error, false);
}

static bool only_clears_privilege(int fd, mode_t mode)
{
	struct stat st;

	return fstat(fd, &st) == 0 && !(mode & ~st.st_mode & ALLPERMS) &&
	       !(st.st_mode & ~mode & (ACCESSPERMS | S_ISVTX));
}

static int set_mode(struct operation_scope *scope, mode_t mode)
{
	/* The kernel has judged the set-group-ID bit by the mapped groups. */
	int error = scope->mount->idmap ? scope_borrow(scope, CAP_FSETID) : 0;

	if (!error)
		error = error_of(chmod(fd_path(scope->fd).text, mode & ALLPERMS));
	if (error != -EPERM || !only_clears_privilege(scope->fd, mode))
		return error;
	/*
	 * The kernel refuses a stranger's chmod itself, so this is its own removal of the setuid
	 * bits before a write. If the daemon may not do it either, the backing filesystem will at
	 * the write.
	 */
	scope_as_daemon(scope);
	chmod(fd_path(scope->fd).text, mode & ALLPERMS);
	return scope_as_caller(scope);
}

static int set_owner(const struct operation_scope *scope, const struct stat *wanted, int to_set)
{
	uid_t uid = to_set & FUSE_SET_ATTR_UID ? wanted->st_uid : (uid_t)-1;
	gid_t gid = to_set & FUSE_SET_ATTR_GID ? wanted->st_gid : (gid_t)-1;

	return error_of(fchownat(scope->fd, "", uid, gid, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW));
}

struct truncation {
	const struct operation_scope *scope;
	const struct fuse_file_info *info;
	off_t size;
};

/* That of O_TRUNC names no file, and some filesystems can truncate only one that is open. */
static int truncate_backing(void *argument)
{
	const struct truncation *truncation = argument;
	const struct operation_scope *scope = truncation->scope;
	int fd, error;

	if (truncation->info)
		return error_of(ftruncate(file_of(truncation->info)->handle.fd, truncation->size));
	fd = duplicate_callers_writer(scope->mount, scope->node);
	error = error_of(fd < 0 ? truncate(fd_path(scope->fd).text, truncation->size)
				: ftruncate(fd, truncation->size));
	close_fd(&fd);
	return error;
}

static int set_size(const struct operation_scope *scope, off_t size,
		    const struct fuse_file_info *info)
{
	bool may_roll_back = info && atomic_exchange(&file_of(info)->may_roll_back, false);

	return change_size(scope->mount, scope->node, (uint64_t)size, may_roll_back,
			   truncate_backing, &(struct truncation){scope, info, size});
}

static struct timespec time_to_set(struct timespec time, bool set, bool now)
{
	if (now || !set)
		time.tv_nsec = now ? UTIME_NOW : UTIME_OMIT;
	return time;
}

static int set_times(const struct operation_scope *scope, const struct stat *wanted, int to_set)
{
	struct timespec times[] = {
		time_to_set(wanted->st_atim, to_set & FUSE_SET_ATTR_ATIME,
			    to_set & FUSE_SET_ATTR_ATIME_NOW),
		time_to_set(wanted->st_mtim, to_set & FUSE_SET_ATTR_MTIME,
			    to_set & FUSE_SET_ATTR_MTIME_NOW),
	};

	return error_of(utimensat(AT_FDCWD, fd_path(scope->fd).text, times, 0));
}

void tree_setattr(fuse_req_t request, fuse_ino_t inode, const struct stat *wanted, int to_set,
		  const struct fuse_file_info *info)
{
	struct operation_scope scope;
	bool truncates = to_set & FUSE_SET_ATTR_SIZE;
	int error = scope_open(&scope, request, inode);

	/* The kernel no longer sees to this once root has remounted by hand. */
	if (!error && scope.mount->tree->read_only)
		error = -EROFS;
	if (!error && !truncates)
		error = change_attributes(scope.mount, scope.node);
	/* Written back later, earlier stores would undo the time that is set now. */
	if (!error && !truncates && to_set & FUSE_SET_ATTR_MTIME &&
	    !(to_set & FUSE_SET_ATTR_MTIME_NOW))
		cache_flush(scope.mount, scope.node, WHOLE_FILE);
	if (!error)
		error = scope_as_caller(&scope);
	/* chown(-1, -1) arrives with nothing to set, and still marks the change time. */
	if (!error && !to_set)
		set_owner(&scope, wanted, 0);
	if (!error && to_set & SET_OWNER)
		error = set_owner(&scope, wanted, to_set);
	if (!error && to_set & FUSE_SET_ATTR_MODE)
		error = set_mode(&scope, wanted->st_mode);
	if (!error && truncates) {
		error = set_size(&scope, wanted->st_size, info);
		/* Truncating has set the time, and takes no ownership for that. */
		if (to_set & FUSE_SET_ATTR_MTIME_NOW)
			to_set &= ~SET_TIMES;
	}
	if (!error && to_set & SET_TIMES)
		error = set_times(&scope, wanted, to_set);
	end_with_attributes(&scope, error, truncates);
}

void tree_readlink(fuse_req_t request, fuse_ino_t inode)
{
	char target[PATH_MAX + 1];
	struct operation_scope scope;
	ssize_t length = 0;
	int error = scope_open(&scope, request, inode);

	if (!error) {
		length = readlinkat(scope.fd, "", target, sizeof(target) - 1);
		error = error_of(length);
	}
	scope_end(&scope);
	if (error) {
		reply_status(request, error);
		return;
	}
	target[length] = '\0';
	fuse_reply_readlink(request, target);
}

void tree_statfs(fuse_req_t request, fuse_ino_t inode)
{
	struct statvfs st;
	struct operation_scope scope;
	int error = scope_open(&scope, request, inode);

	if (!error)
		error = error_of(fstatvfs(scope.fd, &st));
	scope_end(&scope);
	if (error)
		reply_status(request, error);
	else
		fuse_reply_statfs(request, &st);
}
