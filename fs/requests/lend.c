/*
 * Opens backing files for a caller, and sends them. A descriptor can be opened again through /proc,
 * or have its file's mode changed. So it is opened on the read-only clone, or else lent only to a
 * caller who could open the backing file without the daemon.
 */
#include "fs/requests/lend.h"

#include "engine/base/fd.h"
#include "fs/lending/hints.h"
#include "fs/lending/socket.h"
#include "fs/requests/beneath.h"
#include "fs/requests/confinement.h"
#include "fs/tree/sight.h"

#include <fcntl.h>
#include <string.h>

/* The socket, and a directory or the hints. */
#define OTHER_FDS 2

static int check_access(const struct handle *handle, bool write)
{
	int access = handle->flags & O_ACCMODE;

	if (handle->is_directory)
		return -EISDIR;
	return access == O_RDWR || access == (write ? O_WRONLY : O_RDONLY) ? 0 : -EBADF;
}

/* The name may lead elsewhere: the file has moved, or a mount covers it on the backing side. */
static int open_same_file(const struct mount *mount, int directory, const char *name, int flags,
			  const struct stat *wanted)
{
	int fd = open_on_one_filesystem(directory, name, flags);
	struct stat found;

	if (fd < 0 || (stat_cached(mount, fd, "", &found, NULL) == 0 &&
		       found.st_dev == wanted->st_dev && found.st_ino == wanted->st_ino))
		return fd;
	close(fd);
	return -ESTALE;
}

/* From the clone, or from the backing directory by its own path if `top` is -1. */
static int find_as_caller(struct request *request, int top, const char *path,
			  const struct stat *wanted)
{
	struct mount *mount = request->service->mount;
	int fd = caller_enter(mount, &request->caller), own = -1;

	if (fd)
		return fd;
	if (top < 0)
		top = own = open(mount->backing_path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	fd = open_same_file(mount, top, path, O_PATH, wanted);
	close_fd(&own);
	caller_leave(mount);
	return fd;
}

static bool covers_backing_path(const struct mount *mount)
{
	size_t length = strlen(mount->mountpoint);

	return strncmp(mount->backing_path, mount->mountpoint, length) == 0 &&
	       (length == 1 || strchr("/", mount->backing_path[length]));
}

/* Returns a descriptor of the request's file or directory from which loans may be opened. */
static int find_lendable(struct request *request, bool write, const struct stat *wanted)
{
	struct mount *mount = request->service->mount;
	char path[PATH_MAX] = ".";
	bool has_path = tree_path(mount, request->inode, path + 1, sizeof(path) - 1) == 0;
	int fd = -1;

	if (has_path && !write && mount->read_only_clone >= 0) {
		/* The caller's bind may lie below a directory that is closed to it. */
		fd = open_same_file(mount, mount->read_only_clone, path, O_PATH, wanted);
		if (fd == -EACCES) /* a server squashes root */
			fd = find_as_caller(request, mount->read_only_clone, path, wanted);
	}
	if (fd < 0 && caller_is_beside_daemon(mount, &request->caller)) {
		if (request->caller.uid == mount->owner)
			fd = fd_reopen(request->handle->fd, O_PATH);
		else if (has_path && !covers_backing_path(mount))
			fd = find_as_caller(request, -1, path, wanted);
	}
	return fd < 0 ? -EOPNOTSUPP : fd;
}

static uint32_t loan_flags(const struct request *request)
{
	return config_of(request->service)->tuning.direct_io ? 0 : GDSFS_LOAN_NO_DIRECT_IO;
}

static int lend_own_file(struct request *request, const struct stat *info, int *socket)
{
	struct mount *mount = request->service->mount;
	const struct handle *handle = request->handle;
	struct gdsfs_lend *lend = &request->payload.lend;
	bool write = lend->kind == GDSFS_LOAN_WRITE;
	int error = check_access(handle, write), path_fd, fd;

	if (error)
		return error;
	/* Only with passthrough can a write go past the daemon, with no write-back to undo it. */
	if (write && (!handle->passthrough || handle->flags & O_APPEND ||
		      !tree_is_local(mount, request->inode)))
		return -EOPNOTSUPP;
	path_fd = find_lendable(request, write, info);
	if (path_fd < 0)
		return path_fd;
	fd = caller_reopen(mount, &request->caller, path_fd, write ? O_WRONLY : O_RDONLY);
	close(path_fd);
	if (fd < 0)
		return as_passing(fd);
	request->fds[request->fd_count++] = fd;
	lend->flags = loan_flags(request);
	lend->hint = hints_index(mount->hints, file_key_of(info));
	return request_lend(request, socket, (int[]){fd, hints_fd(mount->hints)}, write ? 1 : 2);
}

/* The real directory says which file the name means, and `lendable` gives the descriptor. */
static int open_named(struct request *request, int lendable, const char *name, struct stat *info)
{
	const struct mount *mount = request->service->mount;
	int fd;

	if (request->fd_count + OTHER_FDS >= request->fd_allowance)
		return -EAGAIN;
	fd = backing_stat_beneath(mount, request->handle->fd, name, info);
	if (!fd)
		fd = open_same_file(mount, lendable, name, O_RDONLY | O_NONBLOCK | O_NOCTTY, info);
	if (fd < 0)
		return as_passing(fd);
	request->fds[request->fd_count++] = fd;
	return 0;
}

static int lend_named_files(struct request *request, const struct stat *info, int *socket)
{
	struct mount *mount = request->service->mount;
	struct gdsfs_lend_files *files = &request->payload.lend_files;
	struct stat opened[GDSFS_FILES_MAX] = {0};
	const char *name = files->names;
	int lendable, error;

	if (!request->handle->is_directory)
		return -ENOTDIR;
	if (caller_may_be_confined(mount, &request->caller))
		return -EOPNOTSUPP;
	lendable = find_lendable(request, false, info);
	error = lendable < 0 ? lendable : caller_enter(mount, &request->caller);
	for (uint32_t i = 0; !error && i < files->count; i++, name += strlen(name) + 1)
		files->errors[i] = -public_error(
			open_named(request, lendable, name, &opened[request->fd_count]));
	if (!error)
		caller_leave(mount);
	close_fd(&lendable);
	for (unsigned int i = 0; i < request->fd_count; i++)
		if (hints_show_stores(mount->hints, file_key_of(&opened[i])))
			tree_flush_stores(mount, &opened[i], WHOLE_FILE);
	files->flags = loan_flags(request);
	return error ? error : request_lend(request, socket, request->fds, request->fd_count);
}

static int lend(struct request *request)
{
	struct mount *mount = request->service->mount;
	bool by_name = request->command == GDSFS_IOC_LEND_FILES;
	const union payload *payload = &request->payload;
	struct stat info;
	int socket, error;

	if (!mount->hints)
		return -EOPNOTSUPP;
	request_reserve_fds(request, OTHER_FDS + (by_name ? payload->lend_files.count : 1));
	if (request->fd_allowance <= OTHER_FDS)
		return -EAGAIN;
	socket = lending_socket_open(by_name ? &payload->lend_files.socket : &payload->lend.socket,
				     request->caller.process, request->caller.uid);
	if (socket < 0)
		return socket;
	error = stat_cached(mount, request->handle->fd, "", &info, NULL);
	if (!error)
		error = by_name ? lend_named_files(request, &info, &socket)
				: lend_own_file(request, &info, &socket);
	close_fd(&socket);
	return error;
}

void lend_start(struct request *request)
{
	request_finish(request, lend(request));
}

static struct span span_from(const struct gdsfs_span *span)
{
	return (struct span){span->offset, span->length ? span->offset + span->length : UINT64_MAX};
}

int lend_flush(struct mount *mount, const struct handle *handle, const struct gdsfs_span *span)
{
	struct stat info;
	int error = check_access(handle, false);

	if (!error)
		error = stat_cached(mount, handle->fd, "", &info, NULL);
	if (!error)
		tree_flush_stores(mount, &info, span_from(span));
	return error;
}

int lend_written(struct mount *mount, fuse_ino_t inode, const struct handle *handle,
		 const struct gdsfs_span *span)
{
	struct change change;
	int error = check_access(handle, true);

	/* Elsewhere it would throw away other processes' stores. */
	if (!error && !handle->passthrough)
		error = -EOPNOTSUPP;
	if (!error)
		error = tree_begin_write(mount, inode, CHANGE_TRANSFER, span_from(span), &change);
	if (error)
		return error;
	change_mark(&change, span_from(span));
	change_release(&change);
	change_end_transfer(&change);
	return 0;
}
