/* Keeps NVIDIA's header-only NVTX inside one object. */
#include "engine/cuda/trace.h"

#include <nvtx3/nvToolsExt.h>
#include <pthread.h>

static void initialize(void)
{
	nvtxInitialize(NULL);
}

void trace_begin(const char *name)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, initialize);
	nvtxRangePushA(name);
}

void trace_end(void)
{
	nvtxRangePop();
}
