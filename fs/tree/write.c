/* Changes the data of open files that the kernel does not pass through itself. */
#include "fs/tree/change.h"
#include "fs/tree/open.h"
#include "fs/tree/operations.h"
#include "fs/tree/size_floor.h"

#include <fcntl.h>
#include <gdsfs/ioctl.h>
#include <stdlib.h>
#include <sys/uio.h>

struct writing {
	struct mount *mount;
	struct open_file *file;
	const struct fuse_file_info *info;
	const char *data;
	struct span span; /* for an append, where the kernel takes the file's end to be */
	bool appends;
};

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

/* After a write that goes past its cache, the kernel sends no fsync of its own. */
static int write_flags(const struct writing *writing)
{
	int asked = call_current()->uses_cache ? 0 : writing->info->flags;
	int flags = writing->appends ? RWF_APPEND : 0;

	if ((asked & O_SYNC) == O_SYNC)
		return flags | RWF_SYNC;
	return asked & O_DSYNC ? flags | RWF_DSYNC : flags;
}

static ssize_t write_part(const struct writing *writing, struct span part)
{
	const char *data = writing->data + (part.start - writing->span.start);
	struct open_file *file = writing->file;
	size_t size = part.end - part.start;
	int fd = file->handle.fd, flags = write_flags(writing);

	if (is_direct(file, writing->info))
		return write_direct(file->direct_fd, data, size, (off_t)part.start, flags);
	if (file->fd_appends && !writing->appends) {
		if (fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) & ~O_APPEND) < 0)
			return -errno;
		file->fd_appends = false;
	}
	return write_all(fd, data, size, (off_t)part.start, flags);
}

/*
 * Set-ID bits go by the process that writes, which need not be the one that opened the file. A
 * store to a mapping leaves them alone.
 */
static ssize_t write_as_opener(const struct writing *writing, struct span part)
{
	struct actor actor = writing->file->opener;
	ssize_t result;

	if (writing->info->writepage)
		actor.caller.capabilities |= CAPABILITY(CAP_FSETID);
	else if (call_current()->clears_set_id)
		actor_drop_capability(writing->mount, &actor, CAP_FSETID);
	result = actor_enter(writing->mount, &actor);
	if (result)
		return result;
	result = write_part(writing, part);
	actor_leave(writing->mount, &actor);
	return result;
}

static struct span span_written(uint64_t start, ssize_t result)
{
	return (struct span){start, start + (result > 0 ? (uint64_t)result : 0)};
}

/* Takes the count or -errno of a write to the span. Returns 0 if it was written whole. */
static int shortfall(struct span span, ssize_t result)
{
	if (result < 0)
		return (int)result;
	return (uint64_t)result < span.end - span.start ? -ENOSPC : 0;
}

static int begin_writing(const struct writing *writing, struct change *change)
{
	return change_begin(change, writing->mount, writing->file->inode->node, CHANGE_WRITE,
			    writing->appends ? (struct span){0} : writing->span);
}

/*
 * FUSE passes neither RWF_APPEND nor RWF_NOAPPEND on, so a write that may depend on one is refused.
 * After EINTR the caller tries again, and by then the kernel knows where the file ends.
 */
static int check_place(const struct writing *writing, const struct change *change)
{
	if (writing->appends)
		return writing->span.start < change->inode->cache.size_floor ? -EOPNOTSUPP : 0;
	return ioctl_appends_cover(change, writing->span.start) ? -EINTR : 0;
}

/* No part of an asynchronous append may land after one that has failed. */
static ssize_t append_part(const struct writing *writing)
{
	struct open_file *file = writing->file;
	struct span span = writing->span;
	ssize_t result = file->append_error;

	if (!result || span.start != file->append_end ||
	    (int64_t)span.start == backing_size(file->inode))
		result = write_as_opener(writing, span);
	file->append_end = span.end;
	file->append_error = shortfall(span, result);
	return result;
}

static ssize_t write_past_cache(const struct writing *writing)
{
	struct change change;
	ssize_t result = begin_writing(writing, &change);
	struct span written;

	if (result)
		return result;
	result = check_place(writing, &change);
	if (!result)
		result = writing->appends ? append_part(writing)
					  : write_as_opener(writing, writing->span);
	written = span_written(writing->span.start, result);
	if (!writing->appends)
		change_mark(&change, written);
	change_release(&change);
	/* A failure may be rolled back to the size that the kernel knows, which must be true. */
	change_end_write(&change, result > 0 ? written.end : 0, writing->appends || result < 0);
	return result;
}

static ssize_t write_through_cache(const struct writing *writing)
{
	struct cached_write *write = malloc(sizeof(*write));
	ssize_t result = write ? begin_writing(writing, &write->change) : -ENOMEM;

	if (result) {
		free(write);
		return result;
	}
	result = check_place(writing, &write->change);
	if (!result)
		result = write_as_opener(writing, writing->span);
	write->span = writing->span;
	write->end = result > 0 ? span_written(writing->span.start, result).end : 0;
	write->appended = writing->appends;
	change_end_cached_write(write);
	return result;
}

/* A store never makes a file longer. The kernel looks only at the error, not at the count. */
static ssize_t write_back(const struct writing *writing)
{
	struct span rest = writing->span, part;
	struct change change;
	int64_t result = change_begin(&change, writing->mount, writing->file->inode->node,
				      CHANGE_WRITE_BACK, rest);

	if (result)
		return result;
	result = backing_size(change.inode);
	if (result > (int64_t)rest.end)
		cache_note_write_back(change.inode, rest.end);
	rest.end = min_u64(rest.end, (uint64_t)result);
	while (result >= 0 && !span_is_empty(part = change_next_stores(&change, rest))) {
		result = shortfall(part, write_as_opener(writing, part));
		rest.start = part.end;
	}
	change_end(&change);
	return result < 0 ? result : (ssize_t)(writing->span.end - writing->span.start);
}

/* Takes a count or -errno. */
static void reply_written(fuse_req_t request, ssize_t result)
{
	if (result < 0)
		reply_status(request, (int)result);
	else
		fuse_reply_write(request, (size_t)result);
}

/*
 * The kernel raises its size only once all parts of an append have succeeded. The reply fails if
 * the caller has been killed, and then the call still keeps the file open.
 */
static void reply_appended(fuse_req_t request, const struct writing *writing, ssize_t result)
{
	struct open_inode *inode = writing->file->inode;

	if (shortfall(writing->span, result)) {
		if (result != -EOPNOTSUPP)
			size_floor_lower(writing->mount, inode->node, 0);
		reply_written(request, result);
		return;
	}
	size_floor_raise(inode, writing->span.end);
	if (fuse_reply_write(request, (size_t)result))
		size_floor_lower(writing->mount, inode->node, 0);
}

void tree_write(fuse_req_t request, const void *data, size_t size, off_t offset,
		const struct fuse_file_info *info)
{
	struct open_file *file = file_of(info);
	const struct writing writing = {
		.mount = mount_of(request),
		.file = file,
		.info = info,
		.data = data,
		.span = {(uint64_t)offset, (uint64_t)offset + size},
		.appends = info->flags & O_APPEND && !info->writepage,
	};
	ssize_t result;

	if (info->writepage)
		result = write_back(&writing);
	else if (call_current()->uses_cache)
		result = write_through_cache(&writing);
	else
		result = write_past_cache(&writing);
	/* Before a write that goes past its cache, the kernel does not clear the bits itself. */
	if (file->inode->node->has_set_id)
		notify_attributes(writing.mount, file->inode->node);
	if (result < 0)
		file->may_roll_back = true;
	if (writing.appends)
		reply_appended(request, &writing, result);
	else
		reply_written(request, result);
}

void tree_fsync(fuse_req_t request, bool data_only, const struct fuse_file_info *info)
{
	int fd = handle_of(info)->fd;

	reply_status(request, error_of(data_only ? fdatasync(fd) : fsync(fd)));
}

static int begin_editing(struct change *change, const struct open_file *file, struct span span)
{
	struct open_inode *inode = file->inode;
	int error = change_begin(change, inode->mount, inode->node, CHANGE_EDIT, span);

	if (error)
		return error;
	error = actor_enter(inode->mount, &file->opener);
	if (error)
		change_end(change);
	return error;
}

static void end_editing(struct change *change, const struct open_file *file, struct span written,
			uint64_t end)
{
	actor_leave(file->inode->mount, &file->opener);
	change_mark(change, written);
	change_release(change);
	change_end_write(change, end, false);
}

void tree_fallocate(fuse_req_t request, int mode, off_t offset, off_t length,
		    const struct fuse_file_info *info)
{
	const struct open_file *file = file_of(info);
	uint64_t end = (uint64_t)offset + (uint64_t)length;
	bool zeroes = mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE);
	struct span span = {(uint64_t)offset, zeroes ? end : 0};
	struct change change;
	int error;

	/* The kernel tells inotify's watchers of it, which the daemon cannot do for a transfer. */
	if (mode == FALLOC_FL_KEEP_SIZE && offset == GDSFS_NOTIFY_OFFSET) {
		reply_status(request, 0);
		return;
	}
	error = begin_editing(&change, file, span);
	if (!error) {
		error = error_of(fallocate(file->handle.fd, mode, offset, length));
		end_editing(&change, file, error ? (struct span){0} : span,
			    error || mode & FALLOC_FL_KEEP_SIZE ? 0 : end);
	}
	reply_status(request, error);
}

/*
 * After EOPNOTSUPP the kernel copies by reads and writes. It must where the target can be mapped,
 * because after a copy of ours it throws away the stores in the pages at both ends.
 */
void tree_copy_file_range(fuse_req_t request, const struct fuse_file_info *from, off_t from_offset,
			  const struct fuse_file_info *to, off_t to_offset, size_t length)
{
	const struct open_file *target = file_of(to);
	struct span span = {(uint64_t)to_offset, (uint64_t)to_offset + length};
	struct change change;
	ssize_t result = target->inode->node->mappable_writers
				 ? -EOPNOTSUPP
				 : begin_editing(&change, target, span);

	if (!result) {
		result = copy_file_range(handle_of(from)->fd, &from_offset, target->handle.fd,
					 &to_offset, length, 0);
		result = result < 0 ? -errno : result;
		span = span_written(span.start, result);
		end_editing(&change, target, span, result > 0 ? span.end : 0);
	}
	/* EBADF: the descriptor still has the O_APPEND that the application cleared. */
	reply_written(request, result == -EBADF ? -EOPNOTSUPP : result);
}
