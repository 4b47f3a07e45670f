/* The engine's settings, which a mount hands to its workers and a library context keeps. */
#ifndef GDSFS_BASE_TUNING_H
#define GDSFS_BASE_TUNING_H

#include "engine/base/util.h"

#define THREADS_MAX 256
#define QUEUE_DEPTH_MAX 4096
#define CHUNK_SIZE_MIN (256 * KIB)
#define CHUNK_SIZE_MAX (64 * MIB)
#define STAGING_SIZE_MIN (1 * MIB)
#define STAGING_SIZE_MAX (16 * GIB)
#define STAGING_SIZE_DEFAULT (256 * MIB)

/* A smaller file is not worth a mapping and a descriptor. */
#define PINNABLE_FILE_MIN (1 * MIB)
/* For each worker. Each costs a descriptor, and an fstat a second. */
#define PINNED_FILES_MAX 4096

/* A zero threads, queue_depth or chunk_size follows the machine. */
struct tuning {
	uint64_t threads;      /* for file I/O */
	uint64_t queue_depth;  /* io_uring reads that one request keeps in flight */
	uint64_t chunk_size;   /* bytes in a staging slot */
	uint64_t staging_size; /* cap on the staging memory of each GPU */
	bool io_uring;
	bool direct_io;
};

#define TUNING_DEFAULTS                                                                   \
	{                                                                                 \
		.staging_size = STAGING_SIZE_DEFAULT, .io_uring = true, .direct_io = true \
	}

#endif
