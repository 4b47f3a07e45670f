/* Creates the engine, and keeps its list of devices. */
#include "engine/device.h"

#include "engine/base/fd.h"
#include "engine/base/machine.h"
#include "engine/scheduler.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

/* One thread reads the page cache at 2.5 to 5 GB/s, so this many fill a PCIe 5 x16 link. */
#define THREADS_ENOUGH 24
#define MANY_CPUS 12
#define CHUNK_SIZE_DEFAULT (4 * MIB)
#define QUEUE_DEPTH_DEFAULT 512
/* With room for fewer chunks, reads could not overlap with copies. */
#define CHUNKS_MIN 4
/* What a large uncached read has in flight. */
#define WARM_BYTES (64 * MIB)

static struct tuning complete_tuning(struct tuning tuning, uint64_t cpus)
{
	uint64_t chunk_size = tuning.chunk_size ? tuning.chunk_size : CHUNK_SIZE_DEFAULT;

	/* One CPU is the job's own, and on a large machine one is left to the application. */
	if (!tuning.threads)
		tuning.threads = min_u64(cpus - 1 - (cpus >= MANY_CPUS), THREADS_ENOUGH);
	if (!tuning.queue_depth)
		tuning.queue_depth = QUEUE_DEPTH_DEFAULT;
	chunk_size = min_u64(chunk_size, tuning.staging_size / CHUNKS_MIN);
	tuning.chunk_size = power_of_two_above(chunk_size / 2 + 1);
	return tuning;
}

/* Gives the device its staging, and a scheduler unless it has one. */
static int equip(struct device *device, int numa_node)
{
	const struct tuning *tuning = &device->engine->tuning;

	device->owns_scheduler = !device->scheduler;
	if (device->owns_scheduler)
		device->scheduler = scheduler_create(tuning, device->engine->may_poll);
	device->staging = staging_create(tuning->chunk_size, tuning->staging_size, numa_node);
	return device->scheduler && device->staging ? 0 : -ENOMEM;
}

struct engine *engine_create(const struct tuning *tuning, struct pins *pins, struct dma *dma)
{
	struct engine *engine = calloc(1, sizeof(*engine));
	uint64_t cpus = cpu_allowance();

	if (!engine)
		return NULL;
	engine->tuning = complete_tuning(*tuning, cpus);
	engine->may_poll = engine->tuning.threads < cpus;
	engine->can_demote = cpu_can_demote();
	engine->pins = pins;
	engine->dma = dma;
	pthread_mutex_init(&engine->lock, NULL);
	engine->host.engine = engine;
	if (equip(&engine->host, ANY_NUMA_NODE) == 0)
		return engine;
	engine_destroy(engine);
	return NULL;
}

bool device_is_alive(const struct device *device)
{
	unsigned long long id;

	return !device->context_is_gone && CUDA(cuCtxGetId, device->context, &id) == CUDA_SUCCESS &&
	       id == device->context_id;
}

static void device_release(struct device *device)
{
	CUstreamCaptureMode saved;
	bool alive = device->context && device_is_alive(device) && !device_enter(device, &saved);

	if (device->owns_scheduler)
		scheduler_destroy(device->scheduler);
	resource_cache_clear(&device->resources, alive);
	if (alive && device->large_reads)
		CUDA(cuStreamDestroy, device->large_reads);
	ahead_clear(&device->ahead, device->staging);
	staging_destroy(device->staging, alive);
	if (alive)
		device_leave(device, saved);
	if (device->retained)
		CUDA(cuDevicePrimaryCtxRelease, device->gpu);
}

void engine_destroy(struct engine *engine)
{
	if (!engine)
		return;
	while (!SLIST_EMPTY(&engine->gpus)) {
		struct device *device = SLIST_FIRST(&engine->gpus);

		SLIST_REMOVE_HEAD(&engine->gpus, link);
		device_release(device);
		free(device);
	}
	device_release(&engine->host);
	pthread_mutex_destroy(&engine->lock);
	free(engine);
}

struct device *engine_host(struct engine *engine)
{
	return &engine->host;
}

uint64_t engine_staging_bytes(struct engine *engine)
{
	uint64_t bytes = staging_bytes(engine->host.staging);
	struct device *device;

	pthread_mutex_lock(&engine->lock);
	SLIST_FOREACH(device, &engine->gpus, link)
	bytes += staging_bytes(device->staging);
	pthread_mutex_unlock(&engine->lock);
	return bytes;
}

static int numa_node_of(CUdevice gpu)
{
	char bus_id[32], path[96], text[16];

	if (CUDA(cuDeviceGetPCIBusId, bus_id, sizeof(bus_id), gpu) != CUDA_SUCCESS)
		return ANY_NUMA_NODE;
	for (char *letter = bus_id; *letter; letter++)
		*letter = (char)tolower((unsigned char)*letter);
	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/numa_node", bus_id);
	return read_text(path, text, sizeof(text)) > 0 ? (int)strtol(text, NULL, 10)
						       : ANY_NUMA_NODE;
}

/* The caller holds the engine's lock. */
static struct device *find_gpu(struct engine *engine, unsigned long long context_id)
{
	struct device *device;

	SLIST_FOREACH(device, &engine->gpus, link)
	if (device->context_id == context_id)
		break;
	return device;
}

/* Devices are only ever added, at the head, so the list can be followed without the lock. */
static void free_memory_of_dead_contexts(struct device *device)
{
	for (; device; device = SLIST_NEXT(device, link)) {
		if (device_is_alive(device))
			continue;
		device->context_is_gone = true;
		resource_cache_clear(&device->resources, false);
		ahead_clear(&device->ahead, device->staging);
		staging_trim(device->staging, false);
	}
}

/* The caller holds the engine's lock. It takes over `wanted`'s reference on the primary context. */
static struct device *insert_gpu(struct engine *engine, struct device *wanted, int numa_node)
{
	struct device *added = malloc(sizeof(*added)), *sibling;

	if (!added)
		return NULL;
	*added = *wanted;
	SLIST_FOREACH(sibling, &engine->gpus, link)
	if (sibling->gpu == added->gpu)
		added->scheduler = sibling->scheduler;
	if (equip(added, numa_node)) {
		scheduler_destroy(added->owns_scheduler ? added->scheduler : NULL);
		staging_destroy(added->staging, false);
		free(added);
		return NULL;
	}
	wanted->retained = false;
	SLIST_INSERT_HEAD(&engine->gpus, added, link);
	return added;
}

static int add_gpu(struct engine *engine, struct device *wanted, struct device **device)
{
	int numa_node = numa_node_of(wanted->gpu);
	int error = cuda_device_uuid(wanted->gpu, wanted->uuid);

	if (error)
		return error;
	pthread_mutex_lock(&engine->lock);
	*device = find_gpu(engine, wanted->context_id) ?: insert_gpu(engine, wanted, numa_node);
	pthread_mutex_unlock(&engine->lock);
	if (!*device)
		return -ENOMEM;
	free_memory_of_dead_contexts(SLIST_NEXT(*device, link));
	return 0;
}

int engine_gpu(struct engine *engine, CUdevice gpu, CUcontext context, struct device **device)
{
	struct device wanted = {.engine = engine, .gpu = gpu, .context = context};
	int error;

	if (!context) {
		/* A GPU that is exclusive to another process has no room either. */
		CUresult result = CUDA(cuDevicePrimaryCtxRetain, &wanted.context, gpu);

		if (result != CUDA_SUCCESS)
			return result == CUDA_ERROR_DEVICE_UNAVAILABLE ? -ENOMEM
								       : cuda_errno(result);
		wanted.retained = true;
	}
	error = cuda_errno(CUDA(cuCtxGetId, wanted.context, &wanted.context_id));
	if (!error) {
		pthread_mutex_lock(&engine->lock);
		*device = find_gpu(engine, wanted.context_id);
		pthread_mutex_unlock(&engine->lock);
		if (!*device)
			error = add_gpu(engine, &wanted, device);
	}
	if (wanted.retained)
		CUDA(cuDevicePrimaryCtxRelease, gpu);
	return error;
}

int device_enter(struct device *device, CUstreamCaptureMode *saved)
{
	int error;

	*saved = CU_STREAM_CAPTURE_MODE_RELAXED;
	if (!device->context)
		return 0;
	error = cuda_errno(CUDA(cuCtxPushCurrent, device->context));
	if (!error)
		CUDA(cuThreadExchangeStreamCaptureMode, saved);
	return error;
}

void device_leave(struct device *device, CUstreamCaptureMode saved)
{
	CUcontext popped;

	if (!device->context)
		return;
	CUDA(cuThreadExchangeStreamCaptureMode, &saved);
	CUDA(cuCtxPopCurrent, &popped);
}

void device_warm(struct device *device)
{
	CUstreamCaptureMode saved;

	if (device_enter(device, &saved))
		return;
	staging_warm(device->staging, WARM_BYTES);
	device_leave(device, saved);
}
