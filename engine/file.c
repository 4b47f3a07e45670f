/* Opens a file's O_DIRECT twins, and learns their alignment. */
#include "engine/file.h"

#include "engine/base/fd.h"
#include "engine/base/machine.h"
#include "engine/plan.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

void engine_file_init(struct engine_file *file, int fd, int open_flags)
{
	*file = (struct engine_file){
		.fd = fd,
		.append = open_flags & O_APPEND,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.direct = {{.fd = -1}, {.fd = -1}},
	};
	if ((open_flags & O_SYNC) == O_SYNC)
		file->sync = SYNC_ALL;
	else if (open_flags & O_DSYNC)
		file->sync = SYNC_DATA;
}

void engine_file_release(struct engine_file *file)
{
	close_fd(&file->direct[0].fd);
	close_fd(&file->direct[1].fd);
}

void engine_file_forbid_direct(struct engine_file *file)
{
	file->direct[0].tried = true;
	file->direct[1].tried = true;
}

/*
 * Returns 0 if the file has no O_DIRECT. It is never less than a page, so that a buffered edge and
 * a direct middle do not share one.
 */
static uint32_t direct_alignment(int fd)
{
	uint64_t alignment = page_size();
#ifdef STATX_DIOALIGN
	struct statx info;

	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_DIOALIGN, &info) == 0 &&
	    (info.stx_mask & STATX_DIOALIGN)) {
		if (!info.stx_dio_offset_align)
			return 0;
		alignment = max_u64(alignment,
				    max_u64(info.stx_dio_offset_align, info.stx_dio_mem_align));
	}
#endif
	if (storage_kind_of(fd) == STORAGE_MEMORY || CUT_UNIT % alignment)
		return 0;
	return (uint32_t)alignment;
}

int engine_file_direct(struct engine_file *file, bool write)
{
	struct direct_twin *twin = &file->direct[write];
	int fd;

	pthread_mutex_lock(&file->lock);
	if (!twin->tried) {
		twin->tried = true;
		if (!file->alignment)
			file->alignment = direct_alignment(file->fd);
		if (file->alignment)
			twin->fd = fd_reopen(file->fd, O_DIRECT | (write ? O_WRONLY : O_RDONLY));
	}
	fd = twin->fd;
	pthread_mutex_unlock(&file->lock);
	return fd < 0 ? -1 : fd;
}

int engine_file_sync(const struct engine_file *file, bool durable)
{
	int result = 0;

	if (durable || file->sync == SYNC_ALL)
		result = (int)TEMP_FAILURE_RETRY(fsync(file->fd));
	else if (file->sync == SYNC_DATA)
		result = (int)TEMP_FAILURE_RETRY(fdatasync(file->fd));
	return result < 0 ? -errno : 0;
}
