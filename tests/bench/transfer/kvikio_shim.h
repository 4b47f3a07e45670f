/* KvikIO's C++ interface for C, so that it is measured without the cost of Python. */
#ifndef GDSFS_BENCH_KVIKIO_SHIM_H
#define GDSFS_BENCH_KVIKIO_SHIM_H

#include <stdbool.h>
#include <stdint.h>

/* For one file at a time. Each returns 0 or -EIO, and prints the exception's text. */
struct kvikio_shim {
	int (*configure)(unsigned int threads, uint64_t task_size, bool direct);
	int (*open)(const char *path);
	/* On the calling thread, which has a current context. A `path` is opened for this read. */
	int (*read)(const char *path, void *buffer, uint64_t length, uint64_t offset);
	/* By the thread pool, into consecutive places. */
	int (*read_by_pool)(char *buffer, uint64_t length, const uint64_t *offsets, uint64_t count);
	void (*close)(void);
};

#endif
