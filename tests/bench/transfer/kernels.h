/* Keeps the GPU busy with kernels, as a training job would, and times them. */
#ifndef GDSFS_BENCH_KERNELS_H
#define GDSFS_BENCH_KERNELS_H

#include "tests/bench/transfer/device.h"

#include <pthread.h>

#define KERNELS_IN_FLIGHT 8

struct kernel_mark {
	uint64_t count; /* of kernels that have ended */
	uint64_t ns;	/* when the last of them did */
};

/* Starts out zeroed. */
struct kernels {
	const struct device *device;
	CUfunction function;
	CUstream stream;
	CUevent events[KERNELS_IN_FLIGHT];
	pthread_t thread;
	pthread_mutex_t lock;
	struct kernel_mark last; /* guarded by `lock` */
	bool stopping;		 /* likewise */
};

/* Returns once the GPU's clocks have risen, with the time of one undisturbed kernel in ns. */
double kernels_start(struct kernels *kernels, const struct device *device);
struct kernel_mark kernels_mark(struct kernels *kernels);
/* Stops them, and returns the time of one kernel since the mark in ns. */
double kernels_stop(struct kernels *kernels, struct kernel_mark since);

#endif
