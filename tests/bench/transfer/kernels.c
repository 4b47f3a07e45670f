/* Keeps the GPU busy with kernels, as a training job would, and times them. */
#include "tests/bench/transfer/kernels.h"

#include "engine/base/util.h"

#include <err.h>

/* Enough threads to fill an H100 or H200, and enough steps for about a millisecond there. */
#define BLOCKS 1056
#define BLOCK_THREADS 256
#define STEPS 50000
#define WARM_UP_KERNELS 20
#define BASELINE_KERNELS 20

/* The result is never negative, so never stored, but the compiler cannot know that. */
static const char spin_ptx[] = ".version 7.0\n"
			       ".target sm_75\n"
			       ".address_size 64\n"
			       ".visible .entry spin(.param .u64 steps, .param .u64 sink) {\n"
			       "  .reg .pred %more, %keep;\n"
			       "  .reg .u32 %left, %thread;\n"
			       "  .reg .u64 %steps, %address;\n"
			       "  .reg .f32 %value;\n"
			       "  ld.param.u64 %steps, [steps];\n"
			       "  cvt.u32.u64 %left, %steps;\n"
			       "  ld.param.u64 %address, [sink];\n"
			       "  mov.u32 %thread, %tid.x;\n"
			       "  cvt.rn.f32.u32 %value, %thread;\n"
			       "again:\n"
			       "  fma.rn.f32 %value, %value, 0f3F000000, 0f3F800000;\n"
			       "  sub.u32 %left, %left, 1;\n"
			       "  setp.ne.u32 %more, %left, 0;\n"
			       "  @%more bra again;\n"
			       "  setp.lt.f32 %keep, %value, 0f00000000;\n"
			       "  @%keep st.global.f32 [%address], %value;\n"
			       "  ret;\n"
			       "}\n";

static void load(struct kernels *kernels, const struct device *device)
{
	CUmodule module;

	kernels->device = device;
	pthread_mutex_init(&kernels->lock, NULL);
	DRIVER(device, cuModuleLoadData, &module, spin_ptx);
	DRIVER(device, cuModuleGetFunction, &kernels->function, module, "spin");
	DRIVER(device, cuStreamCreate, &kernels->stream, CU_STREAM_NON_BLOCKING);
	for (int i = 0; i < KERNELS_IN_FLIGHT; i++)
		DRIVER(device, cuEventCreate, &kernels->events[i],
		       CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING);
}

static void launch(struct kernels *kernels, CUevent event)
{
	const struct device *device = kernels->device;
	uint64_t steps = STEPS;
	char *sink = device->buffer;
	void *parameters[] = {&steps, &sink};

	DRIVER(device, cuLaunchKernel, kernels->function, BLOCKS, 1, 1, BLOCK_THREADS, 1, 1, 0,
	       kernels->stream, parameters, NULL);
	DRIVER(device, cuEventRecord, event, kernels->stream);
}

static void *launcher_main(void *argument)
{
	struct kernels *kernels = argument;
	bool stopping = false;

	device_enter(kernels->device);
	for (int i = 0; i < KERNELS_IN_FLIGHT; i++)
		launch(kernels, kernels->events[i]);
	for (int i = 0; !stopping; i = (i + 1) % KERNELS_IN_FLIGHT) {
		DRIVER(kernels->device, cuEventSynchronize, kernels->events[i]);
		pthread_mutex_lock(&kernels->lock);
		kernels->last = (struct kernel_mark){kernels->last.count + 1, now_ns()};
		stopping = kernels->stopping;
		pthread_mutex_unlock(&kernels->lock);
		launch(kernels, kernels->events[i]);
	}
	DRIVER(kernels->device, cuStreamSynchronize, kernels->stream);
	return NULL;
}

struct kernel_mark kernels_mark(struct kernels *kernels)
{
	struct kernel_mark mark;

	pthread_mutex_lock(&kernels->lock);
	mark = kernels->last;
	pthread_mutex_unlock(&kernels->lock);
	return mark;
}

static struct kernel_mark wait_for_count(struct kernels *kernels, uint64_t count)
{
	while (kernels_mark(kernels).count < count)
		usleep(500);
	return kernels_mark(kernels);
}

static double period_ns(struct kernel_mark from, struct kernel_mark to)
{
	return (double)(to.ns - from.ns) / (double)(to.count - from.count);
}

double kernels_start(struct kernels *kernels, const struct device *device)
{
	struct kernel_mark warm;

	if (!kernels->device)
		load(kernels, device);
	kernels->last.count = 0;
	kernels->stopping = false;
	if (pthread_create(&kernels->thread, NULL, launcher_main, kernels))
		errx(1, "no thread for the kernels");
	warm = wait_for_count(kernels, WARM_UP_KERNELS);
	return period_ns(warm, wait_for_count(kernels, warm.count + BASELINE_KERNELS));
}

double kernels_stop(struct kernels *kernels, struct kernel_mark since)
{
	pthread_mutex_lock(&kernels->lock);
	kernels->stopping = true;
	pthread_mutex_unlock(&kernels->lock);
	pthread_join(kernels->thread, NULL);
	return period_ns(since, kernels->last);
}
