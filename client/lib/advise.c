/* Passes advice to a file's mount, or follows what can be followed without one. */
#include "client/lib/file.h"
#include "client/lib/memory.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/ioctl.h>

/* The kernel reads no more than its read-ahead window for one call, and none is smaller. */
#define WILLNEED_STEP (128 * KIB)
/* A mount follows only so much advice at a time, and is given a second to catch up. */
#define BUSY_TRIES 200
#define BUSY_PAUSE_US 5000

static int64_t advise_without_mount(const struct gdsfs_file *file,
				    const struct gdsfs_advise *advise)
{
	struct stat info;
	struct extent extent = {file->fd, &info, advise->offset, 0};
	struct residency residency;

	if (fstat(file->fd, &info) < 0)
		return -errno;
	extent.length =
		readable_length(&info, advise->offset, advise->length ? advise->length : INT64_MAX);
	switch (advise->advice) {
	case GDSFS_ADVISE_PREFETCH:
		for (uint64_t done = 0; done < extent.length; done += WILLNEED_STEP)
			posix_fadvise(file->fd, (off_t)(extent.offset + done),
				      (off_t)min_u64(extent.length - done, WILLNEED_STEP),
				      POSIX_FADV_WILLNEED);
		return (int64_t)extent.length;
	case GDSFS_ADVISE_CACHED:
		residency_inspect(&residency, &extent);
		return (int64_t)residency_cached_bytes(&residency);
	default:
		return fail(-EOPNOTSUPP, "%s", reason_text(GDSFS_REASON_NOT_MOUNTED));
	}
}

int64_t gdsfs_file_advise(struct gdsfs_file *file, uint32_t advice, uint64_t offset,
			  uint64_t length, int gpu)
{
	struct gdsfs_advise advise = {.advice = advice, .offset = offset, .length = length};
	int error = file_check_access(file, false);
	CUdevice device;

	clear_error_text();
	if (error)
		return error;
	if (advice < GDSFS_ADVISE_PREFETCH || advice > GDSFS_ADVISE_CACHED)
		return fail(-EINVAL, "%u is no advice", advice);
	if (range_overflows(offset, length))
		return -EOVERFLOW;
	if (!has_feature(file, GDSFS_FEATURE_ADVISE))
		return advise_without_mount(file, &advise);
	if (advice == GDSFS_ADVISE_PIN_GPU) {
		error = gpu_by_ordinal(gpu, &device);
		if (error || (error = cuda_device_uuid(device, advise.gpu_uuid)))
			return error;
	}
	/* What an interrupted pin has loaded stays pinned, so each try gets further. */
	for (int tries = 0; tries < BUSY_TRIES; tries++) {
		if (TEMP_FAILURE_RETRY(ioctl(file->fd, GDSFS_IOC_ADVISE, &advise)) == 0)
			return (int64_t)advise.bytes;
		error = -errno;
		if (error != -EAGAIN)
			break;
		usleep(BUSY_PAUSE_US);
	}
	if (error == -EDQUOT)
		return fail(error, "it does not fit in the mount's pin_budget; unpin something, or "
				   "raise that");
	return error;
}
