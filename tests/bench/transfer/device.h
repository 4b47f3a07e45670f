/* The probe's buffer, on the first GPU or in a memfd, and its own calls to the driver. */
#ifndef GDSFS_BENCH_DEVICE_H
#define GDSFS_BENCH_DEVICE_H

#include "tests/bench/parallel.h"

#include <cuda.h>
#include <gdsfs/ioctl.h>
#include <stdbool.h>

#define DRIVER_FUNCTIONS(X)         \
	X(cuInit)                   \
	X(cuDeviceGet)              \
	X(cuDeviceGetUuid)          \
	X(cuDevicePrimaryCtxRetain) \
	X(cuCtxSetCurrent)          \
	X(cuCtxSynchronize)         \
	X(cuMemAlloc)               \
	X(cuMemGetInfo)             \
	X(cuMemsetD8)               \
	X(cuMemHostRegister)        \
	X(cuMemHostUnregister)      \
	X(cuIpcGetMemHandle)        \
	X(cuMemcpyHtoDAsync)        \
	X(cuMemcpyDtoHAsync)        \
	X(cuStreamCreate)           \
	X(cuStreamSynchronize)      \
	X(cuEventCreate)            \
	X(cuEventRecord)            \
	X(cuEventSynchronize)       \
	X(cuModuleLoadData)         \
	X(cuModuleGetFunction)      \
	X(cuLaunchKernel)

/* cuda.h maps each name to its current version, in the member as in the symbol. */
struct driver {
#define DECLARE(name) __typeof__(name) *name; /* NOLINT(bugprone-macro-parentheses) */
	DRIVER_FUNCTIONS(DECLARE)
#undef DECLARE
};

/* Pinned memory and a stream. */
struct lane {
	char *memory;
	uint64_t size;
	CUstream stream;
};

struct device {
	struct driver driver;
	CUcontext context; /* NULL for host memory */
	char *buffer;
	uint64_t size;
	struct gdsfs_buffer handle;	    /* names the buffer to a mount */
	struct lane lanes[PARALLEL_MAX][2]; /* each pair belongs to the thread with its number */
};

/* Ends the probe if the driver fails: its harness reports that, and starts another. */
#define DRIVER(device, function, ...) \
	driver_check((device)->driver.function(__VA_ARGS__), #function)
void driver_check(CUresult result, const char *function);

void device_open(struct device *device, bool gpu, uint64_t size);
/* Makes the GPU's context current on this thread. */
void device_enter(const struct device *device);
void device_poison(const struct device *device, uint64_t length);

/* Waits for the lane's copies, and gives it at least `size` bytes. */
void lane_prepare(const struct device *device, struct lane *lane, uint64_t size);
/* Starts a copy from the lane's memory at `from` to the buffer at `to`. */
void lane_send(const struct device *device, const struct lane *lane, uint64_t to, uint64_t from,
	       uint64_t length);
/* Copies from the buffer to the start of the lane's memory, and waits. */
void lane_fetch(const struct device *device, const struct lane *lane, uint64_t from,
		uint64_t length);
void lane_wait(const struct device *device, const struct lane *lane);

#endif
