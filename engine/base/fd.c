/* Reopens descriptors, and reads and writes whole ranges. */
#include "engine/base/fd.h"

#include "engine/base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/vfs.h>

struct fd_path fd_path(int fd)
{
	struct fd_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fd/%d", fd);
	return path;
}

struct fd_path fd_info_path(int fd)
{
	struct fd_path path;

	snprintf(path.text, sizeof(path.text), "/proc/self/fdinfo/%d", fd);
	return path;
}

int fd_reopen(int fd, int flags)
{
	int opened = (int)TEMP_FAILURE_RETRY(open(fd_path(fd).text, flags | O_CLOEXEC));

	return opened < 0 ? -errno : opened;
}

int fd_of_memory(const char *name)
{
	int first = memfd_create(name, MFD_CLOEXEC);
	int fd = first < 0 ? -1 : fcntl(first, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);

	if (fd < 0)
		fd = -errno;
	if (first >= 0)
		close(first);
	return fd;
}

int fd_flush(int fd)
{
	int copy = fcntl(fd, F_DUPFD_CLOEXEC, 0);

	return (copy < 0 ? fdatasync(fd) : close(copy)) < 0 ? -errno : 0;
}

enum storage_kind storage_kind_of(int fd)
{
	static const uint32_t remote[] = {
		NFS_SUPER_MAGIC, V9FS_MAGIC, AFS_FS_MAGIC, GPFS_MAGIC,
		WEKA_MAGIC,	 FUSE_MAGIC, /* GlusterFS, JuiceFS, virtiofs, object stores */
		0x00C36400,		     /* Ceph */
		0xFF534D42,		     /* CIFS */
		0xFE534D42,		     /* SMB2 */
		0x0BD00BD0,		     /* Lustre */
		0x19830326,		     /* BeeGFS */
		0xAAD7AAEA,		     /* PanFS */
	};
	struct statfs info;

	if (fstatfs(fd, &info) < 0)
		return STORAGE_LOCAL;
	if ((uint32_t)info.f_type == TMPFS_MAGIC || (uint32_t)info.f_type == RAMFS_MAGIC)
		return STORAGE_MEMORY;
	for (size_t i = 0; i < ARRAY_SIZE(remote); i++)
		if ((uint32_t)info.f_type == remote[i])
			return STORAGE_REMOTE;
	return STORAGE_LOCAL;
}

/*
 * A network filesystem keeps a deleted open file under a hidden name, with one link. NFS renames
 * it here. Where the server does that, the kernel takes the name for deleted.
 */
bool fd_is_deleted(int fd, const struct stat *st)
{
	char path[PATH_MAX] = "";
	const char *name;

	if (st->st_nlink != 1 || readlink(fd_path(fd).text, path, sizeof(path) - 1) < 0)
		return !st->st_nlink;
	name = strrchr(path, '/');
	return name &&
	       (fnmatch("/.nfs[0-9a-f]*", name, 0) == 0 || fnmatch("* (deleted)", name, 0) == 0) &&
	       storage_kind_of(fd) == STORAGE_REMOTE;
}

int read_text(const char *path, char *text, size_t size)
{
	uint64_t length;
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	int error;

	if (fd < 0)
		return -errno;
	error = pread_all(fd, text, size - 1, 0, &length);
	close(fd);
	text[length] = '\0';
	return error ? error : (int)length;
}

int pread_all(int fd, void *buffer, uint64_t length, uint64_t offset, uint64_t *done)
{
	for (*done = 0; *done < length;) {
		ssize_t count = TEMP_FAILURE_RETRY(
			pread(fd, (char *)buffer + *done, length - *done, (off_t)(offset + *done)));

		if (count <= 0)
			return count < 0 ? -errno : 0;
		*done += (uint64_t)count;
	}
	return 0;
}

int pwrite_all(int fd, const void *buffer, uint64_t length, uint64_t offset, uint64_t *done)
{
	for (*done = 0; *done < length;) {
		ssize_t count = TEMP_FAILURE_RETRY(pwrite(fd, (const char *)buffer + *done,
							  length - *done, (off_t)(offset + *done)));

		if (count <= 0)
			return count < 0 ? -errno : -EIO;
		*done += (uint64_t)count;
	}
	return 0;
}
