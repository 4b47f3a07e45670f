/* Loads the CUDA driver for a test. */
#include "tests/support/gpu.h"

#include "tests/doubles/spin.h"

#include <dlfcn.h>
#include <semaphore.h>
#include <stdlib.h>

#define QUOTED(name) #name

static struct gpu loaded;

static void *find(void *library, const char *name)
{
	void *function = dlsym(library, name);

	if (!function)
		fail("the driver lacks %s", name);
	return function;
}

static void load(void)
{
	void *library = dlopen("libcuda.so.1", RTLD_NOW);
	const char *ordinal = getenv("TEST_GPU");

	if (!library)
		fail("%s", dlerror());
#define X(name) loaded.name = find(library, QUOTED(name));
	GPU_CALLS(X)
#undef X
	loaded.ordinal = ordinal ? (int)strtol(ordinal, NULL, 10) : 0;
	expect_equal(loaded.cuInit(0), CUDA_SUCCESS);
	expect_equal(loaded.cuDeviceGetUuid((CUuuid *)loaded.uuid, loaded.ordinal), CUDA_SUCCESS);
	expect_equal(loaded.cuDevicePrimaryCtxRetain(&loaded.context, loaded.ordinal),
		     CUDA_SUCCESS);
	expect_equal(loaded.cuCtxSetCurrent(loaded.context), CUDA_SUCCESS);
	expect_equal(loaded.cuStreamCreate(&loaded.stream, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
}

const struct gpu *gpu(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	expect_equal(loaded.cuCtxSetCurrent(loaded.context), CUDA_SUCCESS);
	return &loaded;
}

static void destroy_stream(void *stream)
{
	expect_cuda(cuStreamDestroy(stream));
}

CUstream gpu_stream(unsigned int flags)
{
	CUstream stream;

	expect_cuda(cuStreamCreate(&stream, flags));
	defer(destroy_stream, stream);
	return stream;
}

static CUfunction spin_kernel;

static void load_spin_kernel(void)
{
	CUmodule module;

	expect_cuda(cuModuleLoadData(&module, SPIN_KERNEL_PTX));
	expect_cuda(cuModuleGetFunction(&spin_kernel, module, SPIN_KERNEL_NAME));
}

void gpu_spin(CUstream stream, uint64_t ms)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	uint64_t ns = ms * NS_PER_MS;
	void *parameters[] = {&ns};

	pthread_once(&once, load_spin_kernel);
	expect_cuda(cuLaunchKernel(spin_kernel, 1, 1, 1, 1, 1, 1, 0, stream, parameters, NULL));
}

struct gate {
	sem_t opened;
};

static void wait_at_gate(void *gate)
{
	TEMP_FAILURE_RETRY(sem_wait(&((struct gate *)gate)->opened));
}

struct gate *gpu_gate(CUstream stream)
{
	struct gate *gate = scratch_memory(sizeof(*gate));

	sem_init(&gate->opened, 0, 0);
	expect_cuda(cuLaunchHostFunc(stream, wait_at_gate, gate));
	return gate;
}

void gate_open(struct gate *gate)
{
	sem_post(&gate->opened);
}

static void destroy_graph(void *replay)
{
	expect_cuda(cuGraphExecDestroy(replay));
}

CUgraphExec gpu_end_capture(CUstream stream)
{
	CUgraphExec replay;
	CUgraph graph;

	expect_cuda(cuStreamEndCapture(stream, &graph));
	expect_cuda(cuGraphInstantiateWithFlags(&replay, graph, 0));
	expect_cuda(cuGraphDestroy(graph));
	defer(destroy_graph, replay);
	return replay;
}

struct tally {
	enum claim_kind kind;
	pid_t pid;
	uint64_t bytes;
};

static void add_claim(void *argument, const struct claim *claim, uint64_t sharers)
{
	struct tally *tally = argument;

	(void)sharers;
	if (claim->kind == tally->kind && (!tally->pid || claim->pid == tally->pid))
		tally->bytes += claim->bytes;
}

static void open_claims(void)
{
	expect_error(claims_open(), 0);
}

uint64_t claimed_bytes(enum claim_kind kind, pid_t pid)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct tally tally = {.kind = kind, .pid = pid};

	pthread_once(&once, open_claims);
	claims_visit(add_claim, &tally);
	return tally.bytes;
}
