/* gdsfs by the raw ioctl, with no library. */
#include "engine/base/util.h"
#include "tests/bench/transfer/job.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>

static int fd = -1;
static struct gdsfs_buffer buffer;

static int ioctl_open(struct job *job)
{
	struct gdsfs_register request = {.buffer = job->device->handle,
					 .length = job->device->size};

	fd = open(job->path, job->write ? O_WRONLY | O_CREAT | O_EXCL : O_RDONLY, 0644);
	if (fd < 0)
		return -errno;
	buffer = job->device->handle;
	if (!job->registered)
		return 0;
	if (ioctl(fd, GDSFS_IOC_REGISTER, &request) < 0)
		return -errno;
	buffer = (struct gdsfs_buffer){.kind = GDSFS_BUFFER_REGISTERED, .id = request.id};
	return 0;
}

static int ioctl_move_one(struct job *job, uint64_t entry)
{
	struct span span = job_entry(job, entry);
	struct gdsfs_transfer transfer = {
		.head = {.buffer = buffer, .flags = job->write ? GDSFS_DURABLE : 0},
		.file_offset = span.file_offset,
		.length = span.length,
	};

	transfer.head.buffer.offset = span.buffer_offset;
	if (ioctl(fd, job->write ? GDSFS_IOC_WRITE : GDSFS_IOC_READ, &transfer) < 0)
		return -errno;
	job->result = transfer.head.result;
	if (job->result.error)
		return -job->result.error;
	return job->result.bytes == span.length ? 0 : -EIO;
}

static int ioctl_move_all(struct job *job)
{
	return job->count == 1 ? ioctl_move_one(job, 0) : -EOPNOTSUPP;
}

static void ioctl_close(struct job *job)
{
	(void)job;
	close_fd(&fd);
}

const struct way ioctl_way = {"ioctl", ioctl_open, ioctl_move_all, ioctl_move_one, ioctl_close};
