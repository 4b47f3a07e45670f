/* Loads libcuda at first use, and keeps watch over the calls made to it. */
#ifndef GDSFS_CUDA_DRIVER_H
#define GDSFS_CUDA_DRIVER_H

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>

/* Each is in every CUDA 12 and 13 driver, under the versioned name that cuda.h gives it. */
#define CUDA_FUNCTIONS(X)                    \
	X(cuInit)                            \
	X(cuDriverGetVersion)                \
	X(cuGetErrorName)                    \
	X(cuDeviceGetCount)                  \
	X(cuDeviceGet)                       \
	X(cuDeviceGetName)                   \
	X(cuDeviceGetUuid)                   \
	X(cuDeviceGetPCIBusId)               \
	X(cuDevicePrimaryCtxRetain)          \
	X(cuDevicePrimaryCtxRelease)         \
	X(cuCtxPushCurrent)                  \
	X(cuCtxPopCurrent)                   \
	X(cuCtxGetId)                        \
	X(cuPointerGetAttributes)            \
	X(cuMemAlloc)                        \
	X(cuMemFree)                         \
	X(cuMemGetAddressRange)              \
	X(cuMemHostRegister)                 \
	X(cuMemHostUnregister)               \
	X(cuIpcGetMemHandle)                 \
	X(cuIpcOpenMemHandle)                \
	X(cuIpcCloseMemHandle)               \
	X(cuMemcpyHtoDAsync)                 \
	X(cuMemcpyDtoHAsync)                 \
	X(cuStreamCreate)                    \
	X(cuStreamDestroy)                   \
	X(cuStreamSynchronize)               \
	X(cuStreamWaitEvent)                 \
	X(cuStreamIsCapturing)               \
	X(cuThreadExchangeStreamCaptureMode) \
	X(cuLaunchHostFunc)                  \
	X(cuEventCreate)                     \
	X(cuEventDestroy)                    \
	X(cuEventRecord)                     \
	X(cuEventQuery)                      \
	X(cuEventSynchronize)

#endif
