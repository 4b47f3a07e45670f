/* Moves the data of open files that the kernel does not pass through itself. */
#include "engine/base/fd.h"
#include "fs/tree/open.h"
#include "fs/tree/operations.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/uio.h>

#define DIRECT_ALIGNMENT 4096
/* Below this, a copy costs less than the system calls of a splice. */
#define SPLICE_SIZE_MIN (32 * KIB)

/* A request carries the flags that the file has now, which fcntl can change. */
static bool is_direct(const struct open_file *file, const struct fuse_file_info *info)
{
	return file->direct_fd >= 0 && info->flags & O_DIRECT;
}

static char *allocate_aligned(size_t size)
{
	return aligned_alloc(DIRECT_ALIGNMENT, align_up(size + !size, DIRECT_ALIGNMENT));
}

/* The kernel takes a short reply for the end of the file, so an error must fail the whole read. */
static void read_by_copy(fuse_req_t request, int fd, size_t size, off_t offset, bool direct)
{
	char *buffer = allocate_aligned(size);
	uint64_t done = 0;
	int error = buffer ? pread_all(fd, buffer, size, (uint64_t)offset, &done) : -ENOMEM;

	/* O_DIRECT may refuse to go on from the unaligned end of the file. */
	if (error && !(direct && done && error == -EINVAL))
		reply_status(request, error);
	else
		fuse_reply_buf(request, buffer, done);
	free(buffer);
}

/*
 * Returns false if it has not replied. libfuse could splice from the file itself, but it turns an
 * error after the first bytes into a short read.
 */
static bool read_by_splice(fuse_req_t request, int fd, size_t size, off_t offset)
{
	struct pipes *pipes = &tree_of(request)->pipes;
	struct fuse_bufvec data = FUSE_BUFVEC_INIT(0);
	struct fuse_buf *filled = data.buf;
	struct pipe pipe;
	ssize_t count;

	if (!pipes_take(pipes, &pipe))
		return false;
	do {
		count = splice(fd, &offset, pipe.in, NULL, size - filled->size, 0);
		filled->size += count > 0 ? (size_t)count : 0;
	} while (count > 0 && filled->size < size);
	if (count >= 0) {
		filled->flags = FUSE_BUF_IS_FD | FUSE_BUF_FD_RETRY;
		filled->fd = pipe.out;
		fuse_reply_data(request, &data, 0);
	}
	pipes_return(pipes, &pipe);
	return count >= 0;
}

void tree_read(fuse_req_t request, size_t size, off_t offset, const struct fuse_file_info *info)
{
	const struct open_file *file = file_of(info);

	if (file->data_stamp)
		file->inode->node->data_stamp = file->data_stamp;
	if (is_direct(file, info))
		read_by_copy(request, file->direct_fd, size, offset, true);
	else if (size < SPLICE_SIZE_MIN || !tree_of(request)->can_splice ||
		 !read_by_splice(request, file->handle.fd, size, offset))
		read_by_copy(request, file->handle.fd, size, offset, false);
}

/* Returns the bytes written, which are fewer only if an error stopped it; or -errno. */
static ssize_t write_all(int fd, const char *data, size_t size, off_t offset, int flags)
{
	size_t done = 0;

	while (done < size) {
		struct iovec rest = {.iov_base = (char *)data + done, .iov_len = size - done};
		ssize_t count = pwritev2(fd, &rest, 1, offset + (off_t)done, flags);

		if (count <= 0)
			return done ? (ssize_t)done : count < 0 ? -errno : -EIO;
		done += (size_t)count;
	}
	return (ssize_t)done;
}

static ssize_t write_direct(int fd, const void *data, size_t size, off_t offset, int flags)
{
	char *aligned = allocate_aligned(size);
	ssize_t result;

	if (!aligned)
		return -ENOMEM;
	result = write_all(fd, memcpy(aligned, data, size), size, offset, flags);
	free(aligned);
	return result;
}

static ssize_t write_file(struct open_file *file, const void *data, size_t size, off_t offset,
			  const struct fuse_file_info *info)
{
	bool appends = info->flags & O_APPEND && !info->writepage;
	int flags = appends ? RWF_APPEND : 0;
	int fd = file->handle.fd;

	if (is_direct(file, info))
		return write_direct(file->direct_fd, data, size, offset, flags);
	if (file->fd_appends && !appends) {
		if (fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) & ~O_APPEND) < 0)
			return -errno;
		file->fd_appends = false;
	}
	return write_all(fd, data, size, offset, flags);
}

/* Takes a count or -errno. */
static void reply_written(fuse_req_t request, ssize_t result)
{
	if (result < 0)
		reply_status(request, (int)result);
	else
		fuse_reply_write(request, (size_t)result);
}

void tree_write(fuse_req_t request, const void *data, size_t size, off_t offset,
		const struct fuse_file_info *info)
{
	struct mount *mount = mount_of(request);
	struct open_file *file = file_of(info);
	ssize_t result = actor_enter(mount, &file->opener);

	if (!result) {
		result = write_file(file, data, size, offset, info);
		actor_leave(mount, &file->opener);
	}
	/* Before a write that goes past its cache, the kernel does not clear the bits itself. */
	if (file->is_setuid && atomic_exchange(&file->is_setuid, false))
		file_expire_attributes(mount, file);
	/* The kernel does not look at the count when it writes back a mapping. */
	if (info->writepage && result >= 0 && (size_t)result < size)
		result = -ENOSPC;
	reply_written(request, result);
}

void tree_fsync(fuse_req_t request, bool data_only, const struct fuse_file_info *info)
{
	int fd = handle_of(info)->fd;

	reply_status(request, error_of(data_only ? fdatasync(fd) : fsync(fd)));
}

void tree_fallocate(fuse_req_t request, int mode, off_t offset, off_t length,
		    const struct fuse_file_info *info)
{
	struct mount *mount = mount_of(request);
	const struct open_file *file = file_of(info);
	int error = actor_enter(mount, &file->opener);

	if (!error) {
		error = error_of(fallocate(file->handle.fd, mode, offset, length));
		actor_leave(mount, &file->opener);
	}
	reply_status(request, error);
}

void tree_lseek(fuse_req_t request, off_t offset, int whence, const struct fuse_file_info *info)
{
	off_t found = lseek(handle_of(info)->fd, offset, whence);

	if (found < 0)
		reply_status(request, -errno);
	else
		fuse_reply_lseek(request, found);
}

void tree_copy_file_range(fuse_req_t request, const struct fuse_file_info *from, off_t from_offset,
			  const struct fuse_file_info *to, off_t to_offset, size_t length)
{
	struct mount *mount = mount_of(request);
	const struct open_file *target = file_of(to);
	ssize_t result = actor_enter(mount, &target->opener);

	if (!result) {
		result = copy_file_range(handle_of(from)->fd, &from_offset, target->handle.fd,
					 &to_offset, length, 0);
		result = result < 0 ? -errno : result;
		actor_leave(mount, &target->opener);
	}
	/* The descriptor still has the O_APPEND that the application cleared: the kernel will copy.
	 */
	reply_written(request, result == -EBADF ? -EOPNOTSUPP : result);
}
