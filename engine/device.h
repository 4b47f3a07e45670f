/* The memories that an engine has met, with the staging and the scheduler of each. */
#ifndef GDSFS_ENGINE_DEVICE_H
#define GDSFS_ENGINE_DEVICE_H

#include "engine/ahead.h"
#include "engine/base/parse.h"
#include "engine/base/threads.h"
#include "engine/engine.h"
#include "engine/job_resources.h"

struct device {
	struct engine *engine;
	CUcontext context; /* NULL for host memory */
	unsigned long long context_id;
	CUdevice gpu;
	uint8_t uuid[UUID_SIZE];
	bool retained;	    /* holds a reference on the GPU's primary context */
	atomic_bool broken; /* by a sticky error, which only a new context mends */
	atomic_bool context_is_gone;
	struct staging *staging;
	struct ahead ahead;
	struct scheduler *scheduler; /* one for all contexts of a GPU */
	bool owns_scheduler;
	struct resource_cache resources;
	_Atomic CUstream large_reads; /* made at first use */
	SLIST_ENTRY(device) link;     /* guarded by the engine's lock */
};

struct engine {
	struct tuning tuning; /* with every choice made */
	struct pins *pins;
	struct dma *dma;
	atomic_bool ring_refused;
	bool can_demote;
	bool may_poll; /* the copiers leave a CPU free */
	struct device host;

	pthread_mutex_t lock;
	SLIST_HEAD(, device) gpus; /* guarded by `lock` */
};

/* Finds or adds the device for a context of the application's, or for the primary one if NULL. */
int engine_gpu(struct engine *engine, CUdevice gpu, CUcontext context, struct device **device);

/*
 * Makes the device's context current, in a capture mode that leaves other threads' graph captures
 * alone, until device_leave puts both back. They do nothing for host memory.
 */
int device_enter(struct device *device, CUstreamCaptureMode *saved);
void device_leave(struct device *device, CUstreamCaptureMode saved);

/* cudaDeviceReset leaves a context's address as it was, and everything made in it gone. */
bool device_is_alive(const struct device *device);
/* Readies the staging memory of one large job ahead of time. */
void device_warm(struct device *device);

#endif
