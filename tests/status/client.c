/* Makes known transfers and reports by the raw ioctls, for the tests of the statistics. */
#include "engine/base/parse.h"
#include "engine/base/util.h"

#include <err.h>
#include <fcntl.h>
#include <gdsfs/ioctl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#define THREADS_MAX 64

struct job {
	int fd;
	unsigned int command;
	uint64_t count;
	struct gdsfs_transfer transfer;
};

static uint64_t number_at(int argc, char **argv, int index)
{
	uint64_t number = 1;

	if (index < argc && parse_size(argv[index], &number))
		errx(2, "bad number %s", argv[index]);
	return number;
}

static struct gdsfs_buffer make_buffer(uint64_t size)
{
	int fd = memfd_create("buffer", MFD_ALLOW_SEALING);

	if (fd < 0 || ftruncate(fd, (off_t)size) < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK) < 0)
		err(1, "memfd");
	return (struct gdsfs_buffer){.kind = GDSFS_BUFFER_MEMFD, .fd = fd};
}

static void *repeat(void *argument)
{
	const struct job *job = argument;

	for (uint64_t i = 0; i < job->count; i++) {
		struct gdsfs_transfer transfer = job->transfer;

		if (ioctl(job->fd, job->command, &transfer) < 0)
			err(1, "refused");
		if (transfer.head.result.bytes != transfer.length)
			errx(1, "short, with error %d", transfer.head.result.error);
	}
	return NULL;
}

static void transfer(struct job *job, uint64_t size, uint64_t thread_count)
{
	pthread_t threads[THREADS_MAX];

	job->transfer = (struct gdsfs_transfer){.head.buffer = make_buffer(size), .length = size};
	for (uint64_t i = 0; i < thread_count; i++)
		if (i == THREADS_MAX || pthread_create(&threads[i], NULL, repeat, job))
			errx(1, "too many threads");
	for (uint64_t i = 0; i < thread_count; i++)
		pthread_join(threads[i], NULL);
}

/* One staged read into the GPU whose UUID is all ones. */
static void report(int fd, uint64_t bytes)
{
	struct gdsfs_report counts = {.reads = {.requests = 1, .total_ns = 1500, .latency[1] = 1}};

	counts.reads.route_requests[GDSFS_ROUTE_STAGED] = 1;
	counts.reads.route_bytes[GDSFS_ROUTE_STAGED] = bytes;
	memset(counts.gpu_uuid, 0x11, sizeof(counts.gpu_uuid));
	if (ioctl(fd, GDSFS_IOC_REPORT, &counts) < 0)
		err(1, "refused");
}

static void hold(int fd, uint64_t size)
{
	struct gdsfs_register registration = {.buffer = make_buffer(size), .length = size};

	if (ioctl(fd, GDSFS_IOC_REGISTER, &registration) < 0)
		err(1, "refused");
	pause();
}

int main(int argc, char **argv)
{
	const char *name = getenv("CLIENT_NAME");
	struct job job = {.count = number_at(argc, argv, 4)};
	uint64_t size = number_at(argc, argv, 3);
	bool write = argc > 1 && strcmp(argv[1], "write") == 0;

	if (argc < 4)
		errx(2, "usage: status-client read|write|report|hold FILE SIZE [COUNT [THREADS]]");
	if (name)
		prctl(PR_SET_NAME, name);
	job.command = write ? GDSFS_IOC_WRITE : GDSFS_IOC_READ;
	job.fd = open(argv[2], write ? O_WRONLY | O_CREAT : O_RDONLY, 0644);
	if (job.fd < 0)
		err(1, "%s", argv[2]);
	if (strcmp(argv[1], "report") == 0)
		report(job.fd, size);
	else if (strcmp(argv[1], "hold") == 0)
		hold(job.fd, size);
	else
		transfer(&job, size, number_at(argc, argv, 5));
	return 0;
}
