/* The CUDA driver, real or double, as an application uses it. */
#ifndef GDSFS_SUPPORT_GPU_H
#define GDSFS_SUPPORT_GPU_H

#include "tests/doubles/claims.h"
#include "tests/support/check.h"

#include <cuda.h>

#define GPU_CALLS(X)                   \
	X(cuInit)                      \
	X(cuDeviceGetCount)            \
	X(cuDeviceGetUuid)             \
	X(cuDevicePrimaryCtxRetain)    \
	X(cuDevicePrimaryCtxGetState)  \
	X(cuCtxGetCurrent)             \
	X(cuCtxSetCurrent)             \
	X(cuCtxSynchronize)            \
	X(cuPointerGetAttributes)      \
	X(cuMemAlloc)                  \
	X(cuMemAllocAsync)             \
	X(cuMemAllocManaged)           \
	X(cuMemHostAlloc)              \
	X(cuMemFree)                   \
	X(cuMemFreeHost)               \
	X(cuMemGetAddressRange)        \
	X(cuMemHostRegister)           \
	X(cuMemHostUnregister)         \
	X(cuMemAddressReserve)         \
	X(cuMemAddressFree)            \
	X(cuMemCreate)                 \
	X(cuMemRelease)                \
	X(cuMemMap)                    \
	X(cuMemUnmap)                  \
	X(cuMemSetAccess)              \
	X(cuIpcGetMemHandle)           \
	X(cuIpcOpenMemHandle)          \
	X(cuIpcCloseMemHandle)         \
	X(cuMemcpyHtoDAsync)           \
	X(cuMemcpyDtoHAsync)           \
	X(cuMemcpyDtoDAsync)           \
	X(cuMemsetD8Async)             \
	X(cuStreamCreate)              \
	X(cuStreamDestroy)             \
	X(cuStreamQuery)               \
	X(cuStreamSynchronize)         \
	X(cuStreamBeginCapture)        \
	X(cuStreamEndCapture)          \
	X(cuGraphInstantiateWithFlags) \
	X(cuGraphLaunch)               \
	X(cuGraphExecDestroy)          \
	X(cuGraphDestroy)              \
	X(cuLaunchHostFunc)            \
	X(cuModuleLoadData)            \
	X(cuModuleGetFunction)         \
	X(cuLaunchKernel)

struct gpu {
#define X(name) __typeof__(name) *(name);
	GPU_CALLS(X)
#undef X
	CUcontext context;
	int ordinal;
	uint8_t uuid[16];
	CUstream stream; /* non-blocking, for the tests' own copies */
};

/* Loads the driver, and makes the context of GPU $TEST_GPU, or 0, current on this thread. */
const struct gpu *gpu(void);

#define expect_cuda(call) expect_equal(gpu()->call, CUDA_SUCCESS)

/* It lasts until the end of the case. */
CUstream gpu_stream(unsigned int flags);
/* Queues a kernel that runs this long. */
void gpu_spin(CUstream stream, uint64_t ms);
/* Holds the stream back, by a host function, until the gate is opened. */
struct gate *gpu_gate(CUstream stream);
void gate_open(struct gate *gate);
/* The graph lasts until the end of the case. */
CUgraphExec gpu_end_capture(CUstream stream);

/* The double only: sums the bytes of the claims of a kind, of one process or of all for 0. */
uint64_t claimed_bytes(enum claim_kind kind, pid_t pid);

#endif
