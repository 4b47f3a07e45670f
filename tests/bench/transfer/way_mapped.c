/* The link's rate from the page cache: the file is mapped and pinned before the clock starts. */
#include "engine/base/util.h"
#include "tests/bench/transfer/job.h"

#include <errno.h>
#include <sys/mman.h>

#define PIECE_SIZE (64 * MIB)

static struct lane mapping;

static int mapped_open(struct job *job)
{
	struct lane *own = &job->device->lanes[0][0];
	int fd = job->device->context ? job_open(job) : -ENODEV;
	char *memory;

	if (fd < 0)
		return fd;
	memory = mmap(NULL, job->length, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0);
	close(fd);
	if (memory == MAP_FAILED)
		return -ENOMEM;
	lane_prepare(job->device, own, 0);
	mapping = (struct lane){.memory = memory, .size = job->length, .stream = own->stream};
	for (uint64_t at = 0; at < mapping.size; at += PIECE_SIZE)
		DRIVER(job->device, cuMemHostRegister, memory + at,
		       min_u64(PIECE_SIZE, mapping.size - at), CU_MEMHOSTREGISTER_READ_ONLY);
	return 0;
}

static int mapped_move_all(struct job *job)
{
	for (uint64_t at = 0; at < mapping.size; at += PIECE_SIZE)
		lane_send(job->device, &mapping, at, at, min_u64(PIECE_SIZE, mapping.size - at));
	lane_wait(job->device, &mapping);
	return 0;
}

static void mapped_close(struct job *job)
{
	for (uint64_t at = 0; at < mapping.size; at += PIECE_SIZE)
		DRIVER(job->device, cuMemHostUnregister, mapping.memory + at);
	if (mapping.memory)
		munmap(mapping.memory, mapping.size);
	mapping = (struct lane){0};
}

const struct way mapped_way = {"mapped", mapped_open, mapped_move_all, NULL, mapped_close};
