/* Gathers copies, and gives them to the driver in as few calls as it allows. */
#ifndef GDSFS_CUDA_BATCH_H
#define GDSFS_CUDA_BATCH_H

#include "engine/cuda/driver.h"

#define COPY_BATCH_MAX 256

/* The copies of a batch run in no set order. After a failure, it takes no more. */
struct copy_batch {
	CUstream stream;
	bool to_gpu;
	CUresult result;
	size_t count;
	CUdeviceptr gpu[COPY_BATCH_MAX];
	CUdeviceptr host[COPY_BATCH_MAX];
	size_t lengths[COPY_BATCH_MAX];
};

void copy_batch_start(struct copy_batch *batch, CUstream stream, bool to_gpu);
void copy_batch_add(struct copy_batch *batch, CUdeviceptr gpu, const void *host, size_t length);
/* Queues what is left. Returns the first failure of the batch. */
CUresult copy_batch_flush(struct copy_batch *batch);

#endif
