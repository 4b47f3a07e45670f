/* Opens backing files for a worker. */
#include "fs/transfer/backing.h"

#include "engine/base/fd.h"
#include "fs/transfer/kept.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>

static int require_regular(const struct stat *info)
{
	if (S_ISREG(info->st_mode))
		return 0;
	return S_ISDIR(info->st_mode) ? -EISDIR : -EINVAL;
}

static int reopen_as_caller(struct request *request, int fd, int flags)
{
	struct mount *mount = request->service->mount;
	int result = caller_enter(mount, &request->caller);

	if (result)
		return result;
	result = fd_reopen(fd, flags);
	caller_leave(mount);
	return result;
}

/* An open file stays usable whatever happens to its mode, and whoever it is passed to. */
static int open_by_handle(struct request *request, bool write, struct backing_file *file)
{
	const struct handle *handle = request->handle;
	int access = handle->flags & O_ACCMODE, fd;
	int flags = write ? O_WRONLY | (handle->flags & O_APPEND) : O_RDONLY;

	if (handle->is_directory)
		return -EISDIR;
	if (access != O_RDWR && access != (write ? O_WRONLY : O_RDONLY))
		return -EBADF;
	fd = write ? -1 : kept_duplicate(request);
	if (fd >= 0)
		return fd;
	fd = reopen_as_caller(request, handle->fd, flags);
	if (fd == -EACCES || fd == -EPERM)
		fd = fd_reopen(handle->fd, flags);
	if (fd >= 0 && !write)
		kept_offer(request, fd);
	/* An ordinary user's daemon has no other way, and its worker gains nothing by this one. */
	if (fd == -EACCES && request->caller.uid == request->service->mount->owner &&
	    !(fcntl(handle->fd, F_GETFL) & O_DIRECT)) {
		file->shared = true;
		fd = fcntl(handle->fd, F_DUPFD_CLOEXEC, 0);
		fd = fd < 0 ? -errno : fd;
	}
	return fd;
}

static int open_by_inode(struct request *request, bool write)
{
	int path_fd = tree_open_path(request->service->mount, request->inode), result;
	struct stat info;

	if (path_fd < 0)
		return path_fd;
	result = fstat(path_fd, &info) < 0 ? -errno : require_regular(&info);
	if (!result)
		result = reopen_as_caller(request, path_fd, write ? O_WRONLY : O_RDONLY);
	close(path_fd);
	return result;
}

int backing_open(struct request *request, bool write, struct backing_file *file)
{
	int error;

	if (write && config_of(request->service)->read_only)
		return -EROFS;
	file->shared = false;
	file->fd = request->handle ? open_by_handle(request, write, file)
				   : open_by_inode(request, write);
	if (file->fd < 0)
		return as_passing(file->fd);
	error = fstat(file->fd, &file->info) < 0 ? -errno : 0;
	if (error)
		close_fd(&file->fd);
	return error;
}

static int open_beneath(int directory_fd, const char *name, int flags)
{
	struct open_how how = {.flags = (uint64_t)flags | O_CLOEXEC,
			       .resolve = RESOLVE_BENEATH | RESOLVE_NO_MAGICLINKS};
	int fd = (int)syscall(SYS_openat2, directory_fd, name, &how, sizeof(how));

	if (fd >= 0)
		return fd;
	return errno == ENOSYS ? -EOPNOTSUPP : as_passing(-errno);
}

/* Where it cannot leave the directory, a stat spares a descriptor, for which threads contend. */
static int stat_beneath(int directory_fd, const char *name, struct stat *info)
{
	int fd, error;

	if (!strchr(name, '/') && strcmp(name, "..") != 0 &&
	    fstatat(directory_fd, name, info, AT_SYMLINK_NOFOLLOW) == 0 && !S_ISLNK(info->st_mode))
		return 0;
	fd = open_beneath(directory_fd, name, O_PATH);
	if (fd < 0)
		return fd;
	error = fstat(fd, info) < 0 ? -errno : 0;
	close(fd);
	return error;
}

int backing_open_beneath(int directory_fd, const char *name, struct backing_file *file)
{
	/* A look comes first, because opening a device or a pipe would act on it. */
	int error = stat_beneath(directory_fd, name, &file->info);

	if (error || (error = require_regular(&file->info)))
		return error;
	file->shared = false;
	file->fd = open_beneath(directory_fd, name, O_RDONLY | O_NONBLOCK | O_NOCTTY);
	if (file->fd < 0)
		return file->fd;
	/* The name may lead elsewhere by now, and a remote file's size is known only once it is
	 * open. */
	error = fstat(file->fd, &file->info) < 0 ? -errno : require_regular(&file->info);
	if (error)
		close_fd(&file->fd);
	return error;
}
