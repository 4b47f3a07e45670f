/* Has a resident copy made while the caller can watch and stop that, and borrows its memory. */
#include "client/lib/resident.h"

#include "client/lib/loan.h"
#include "client/lib/memory.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/ioctl.h>

#define BUSY_PAUSE_US 2000
/* Of a mount that is short of something. Each doubles the pause, so together they take a second. */
#define SHORTAGES_MAX 8
#define REPORT_PERIOD_NS (50 * NS_PER_MS)

/* A signal would make the mount give the copy up, so a thread that takes none waits for it. */
struct making {
	int fd;
	struct gdsfs_resident request;
	atomic_bool stopped;
	pthread_mutex_t lock; /* guards all that follows */
	pthread_cond_t ended;
	int result; /* 1 until it has ended */
};

static void *ask_mount(void *argument)
{
	struct making *making = argument;
	unsigned int shortages = 0;
	int result = -EINPROGRESS;

	while (!making->stopped && (result == -EINPROGRESS || result == -EINTR ||
				    (result == -EAGAIN && shortages++ < SHORTAGES_MAX))) {
		struct gdsfs_resident request = making->request;

		result = ioctl(making->fd, GDSFS_IOC_MAKE_RESIDENT, &request) < 0 ? -errno : 0;
		if (result)
			usleep(BUSY_PAUSE_US << (result == -EAGAIN ? shortages : 0));
	}
	pthread_mutex_lock(&making->lock);
	making->result = result && making->stopped ? -ECANCELED : result;
	pthread_cond_signal(&making->ended);
	pthread_mutex_unlock(&making->lock);
	return NULL;
}

static int await_copy(struct making *making, const struct gdsfs_progress *progress, uint64_t size)
{
	pthread_t thread;
	int error = thread_start(&thread, "gdsfs-resident", ask_mount, making);

	if (error)
		return error;
	pthread_mutex_lock(&making->lock);
	while (making->result > 0) {
		if (cond_wait_until(&making->ended, &making->lock, now_ns() + REPORT_PERIOD_NS))
			continue;
		pthread_mutex_unlock(&making->lock);
		if (making->stopped || progress_report(progress, 0, size)) {
			making->stopped = true;
			ioctl(making->fd, GDSFS_IOC_CANCEL,
			      &(struct gdsfs_id){.id = making->request.tag});
		}
		pthread_mutex_lock(&making->lock);
	}
	pthread_mutex_unlock(&making->lock);
	pthread_join(thread, NULL);
	if (making->stopped)
		return -ECANCELED;
	return making->result ? making->result : progress_report(progress, size, size);
}

/* Such a file starts with the length of its JSON header, and aligns what follows to 8 bytes only.
 */
static uint64_t start_of_safetensors(int fd, uint64_t size)
{
	struct {
		uint64_t length;
		char text[8];
	} head = {0};

	return pread(fd, &head, sizeof(head), 0) == sizeof(head) && head.text[0] == '{' &&
			       le64toh(head.length) < size
		       ? sizeof(head.length) + le64toh(head.length)
		       : 0;
}

static int explain(int error, uint64_t size)
{
	static const struct {
		int error;
		const char *text;
	} causes[] = {
		{-EDQUOT,
		 "it does not fit in the mount's resident_budget; unpin something, or raise that"},
		{-ENOMEM,
		 "the GPU has no room for it and a worker's context; free some memory, or use a "
		 "host mapping"},
		{-EMFILE, "the mount has as many copies as its descriptors allow; unpin some"},
		{-EAGAIN,
		 "the mount is short of descriptors, or cannot start a worker; see its log"},
		{-ETXTBSY, "it is open for writing; close it first"},
		{-EBUSY, "it was changed or unpinned meanwhile"},
		{-EPERM, "on tmpfs, only a mount by its owner or by root can notice changes to it"},
		{-EOPNOTSUPP, "this GPU cannot share memory by a descriptor"},
		{-ENODATA, "it is empty"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(causes); i++)
		if (causes[i].error == error)
			return fail(error, "cannot keep a file of %" PRIu64 " bytes on the GPU: %s",
				    size, causes[i].text);
	return error;
}

int resident_make(struct gdsfs_file *file, CUdevice gpu, uint64_t aligned_offset,
		  const struct gdsfs_progress *progress)
{
	struct making making = {.fd = file->fd,
				.lock = PTHREAD_MUTEX_INITIALIZER,
				.ended = PTHREAD_COND_INITIALIZER,
				.result = 1};
	struct stat info;
	int error;

	if (!has_feature(file, GDSFS_FEATURE_RESIDENT))
		return fail(-EOPNOTSUPP, "only a gdsfs mount can keep a file on the GPU: %s",
			    file->mounted ? "mount anew, with this version"
					  : "run 'gdsfs mount' on its folder");
	if (fstat(file->fd, &info) < 0)
		return -errno;
	error = cuda_device_uuid(gpu, making.request.gpu_uuid);
	if (error)
		return error;
	making.request.tag = (uintptr_t)&making ^ now_ns();
	making.request.aligned_offset =
		aligned_offset ? aligned_offset
			       : start_of_safetensors(file->fd, (uint64_t)info.st_size);
	return explain(await_copy(&making, progress, (uint64_t)info.st_size),
		       (uint64_t)info.st_size);
}

int resident_borrow(const struct gdsfs_file *file, struct gdsfs_resident *copy)
{
	struct received_fds lent;
	int error = loan_request(file->fd, GDSFS_IOC_LEND_RESIDENT, copy, &lent);

	if (error)
		return error;
	if (lent.count == 1)
		return lent.fds[0];
	close_fds(&lent);
	return -EPROTO;
}

int gdsfs_file_make_resident(struct gdsfs_file *file, int gpu,
			     const struct gdsfs_progress *progress)
{
	int error = file_check_access(file, false);
	CUdevice device;

	clear_error_text();
	if (error || (error = gpu_by_ordinal(gpu, &device)))
		return error;
	return resident_make(file, device, 0, progress);
}
