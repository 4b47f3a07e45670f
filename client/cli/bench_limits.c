/* What the link and the storage reach without gdsfs. */
#include "client/cli/bench_limits.h"

#include "client/cli/mounts.h"
#include "engine/base/threads.h"
#include "engine/base/util.h"

#include <cuda.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define COPY_SIZE (128 * MIB)
#define COPIES 8
#define READ_SIZE (4 * MIB)
#define READERS 8

/* cuda.h maps each name to its current version. A driver that runs libgdsfs has them all. */
#define QUOTE(name) #name
#define CALL(library, name, ...) ((__typeof__(name) *)dlsym(library, QUOTE(name)))(__VA_ARGS__)

static double time_copies(void *library, CUdeviceptr buffer, uint64_t length)
{
	uint64_t quickest = UINT64_MAX;
	void *source;

	if (CALL(library, cuMemHostAlloc, &source, length, 0))
		return 0;
	memset(source, 1, length);
	for (int i = 0; i < COPIES; i++) {
		uint64_t start = now_ns();

		if (!CALL(library, cuMemcpyHtoD, buffer, source, length))
			quickest = min_u64(quickest, now_ns() - start);
	}
	CALL(library, cuMemFreeHost, source);
	return quickest == UINT64_MAX ? 0 : (double)length / (double)quickest;
}

double measure_link(int gpu, void *buffer, uint64_t size)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
	CUcontext context;
	CUdevice device;
	double rate = 0;

	if (!library || CALL(library, cuDeviceGet, &device, gpu) ||
	    CALL(library, cuDevicePrimaryCtxRetain, &context, device))
		return 0;
	if (!CALL(library, cuCtxPushCurrent, context)) {
		rate = time_copies(library, (CUdeviceptr)buffer, min_u64(size, COPY_SIZE));
		CALL(library, cuCtxPopCurrent, &context);
	}
	CALL(library, cuDevicePrimaryCtxRelease, device);
	return rate;
}

struct reading {
	int fd;
	uint64_t size;
	char *memory; /* READ_SIZE bytes for each reader */
	atomic_uint readers;
	atomic_uint_fast64_t next_offset;
	atomic_uint_fast64_t done;
};

static void *reader_main(void *argument)
{
	struct reading *reading = argument;
	char *memory = reading->memory + reading->readers++ * READ_SIZE;

	for (;;) {
		uint64_t offset = atomic_fetch_add(&reading->next_offset, READ_SIZE);
		ssize_t got;

		if (offset >= reading->size)
			return NULL;
		got = pread(reading->fd, memory, min_u64(READ_SIZE, reading->size - offset),
			    (off_t)offset);
		if (got <= 0)
			return NULL;
		reading->done += (uint64_t)got;
	}
}

static double time_readers(struct reading *reading)
{
	pthread_t threads[READERS];
	int started = 0;
	uint64_t start;

	memset(reading->memory, 0, READERS * READ_SIZE);
	start = now_ns();
	while (started < READERS &&
	       !thread_start(&threads[started], "reader", reader_main, reading))
		started++;
	while (started)
		pthread_join(threads[--started], NULL);
	return reading->done == reading->size ? (double)reading->size / (double)(now_ns() - start)
					      : 0;
}

/* On a mount, the file in the backing directory, if this user can reach it there. */
static int open_backing_file(const char *path)
{
	char real[PATH_MAX], backing[2 * PATH_MAX];
	struct mount_entry mount;

	if (!realpath(path, real) || find_mount(real, &mount) < 0)
		return -1;
	if (!mount.is_gdsfs)
		return open(real, O_RDONLY | O_DIRECT | O_CLOEXEC);
	if (strcmp(mount.source, mount.mountpoint) == 0)
		return -1;
	snprintf(backing, sizeof(backing), "%s%s", mount.source, real + strlen(mount.mountpoint));
	return open(backing, O_RDONLY | O_DIRECT | O_CLOEXEC);
}

double measure_storage(const char *path, uint64_t size)
{
	struct reading reading = {.fd = open_backing_file(path), .size = size};
	double rate = 0;

	reading.memory = aligned_alloc(READ_SIZE, READERS * READ_SIZE);
	if (reading.fd >= 0 && reading.memory)
		rate = time_readers(&reading);
	free(reading.memory);
	close_fd(&reading.fd);
	return rate;
}
