/* What the tests assume of a CUDA driver, to be true of the double and of the real one alike. */
#include "tests/support/buffer.h"
#include "tests/support/cases.h"
#include "tests/support/gpu.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

#define SIZE (2 * MIB)
#define SPIN_MS 50

static CUdeviceptr address_of(const struct buffer *buffer)
{
	return (uintptr_t)buffer->pointer;
}

static void *map(int protection, int flags, int fd)
{
	void *mapping = mmap(NULL, SIZE, protection, flags, fd, 0);

	expect(mapping != MAP_FAILED);
	return mapping;
}

static void export_two_buffers(void *pipe_end)
{
	for (int i = 0; i < 2; i++) {
		const struct buffer *buffer = buffer_bare(MEMORY_GPU, SIZE);

		buffer_store(buffer, 0, "exported", 8);
		expect_equal(
			write(*(int *)pipe_end, buffer->name.ipc_handle, sizeof(CUipcMemHandle)),
			sizeof(CUipcMemHandle));
	}
	pause();
}

static CUresult open_handle(CUdeviceptr *pointer, const void *handle)
{
	return gpu()->cuIpcOpenMemHandle(pointer, *(const CUipcMemHandle *)handle,
					 CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

CASE(an_import_outlives_its_owner_and_a_dead_handle_is_refused, ON_GPU | BY_NAME)
{
	CUipcMemHandle handles[2];
	CUdeviceptr pointer, again;
	char bytes[8];
	size_t size;
	int ends[2];
	pid_t owner;

	expect_success(pipe(ends));
	owner = start_child(export_two_buffers, &ends[1]);
	close(ends[1]);
	for (int i = 0; i < 2; i++)
		expect_equal(read(ends[0], &handles[i], sizeof(handles[i])), sizeof(handles[i]));
	expect_equal(open_handle(&pointer, &handles[0]), CUDA_SUCCESS);
	expect_equal(open_handle(&again, &handles[0]), CUDA_SUCCESS);
	expect_equal(again, pointer);
	expect_cuda(cuIpcCloseMemHandle(again));
	expect_cuda(cuMemGetAddressRange(NULL, &size, pointer + 1));
	expect_equal(size, SIZE);

	kill_child(owner);
	buffer_load(&(struct buffer){.memory = MEMORY_GPU, .pointer = (char *)(uintptr_t)pointer},
		    0, bytes, sizeof(bytes));
	expect_same_bytes(bytes, "exported", sizeof(bytes));
	expect(open_handle(&again, &handles[1]) != CUDA_SUCCESS);
	expect_cuda(cuIpcCloseMemHandle(pointer));
	expect(open_handle(&again, buffer_create(SIZE)->name.ipc_handle) != CUDA_SUCCESS);
}

CASE(the_cpu_cannot_read_device_memory, ON_GPU)
{
	int sink = scratch_fd(memfd_create("sink", MFD_CLOEXEC));

	expect_error(write(sink, buffer_create(SIZE)->pointer, 1) < 0 ? errno : 0, EFAULT);
}

CASE(only_plain_allocations_can_be_shared, ON_GPU)
{
	for (enum memory memory = MEMORY_GPU; memory <= MEMORY_MANAGED; memory++) {
		CUpointer_attribute name = CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE;
		struct buffer *buffer = buffer_of(memory, 3 * MIB);
		unsigned int capable = 0;
		void *value = &capable;

		note("memory %d", memory);
		expect_cuda(cuPointerGetAttributes(1, &name, &value, address_of(buffer) + 1));
		expect_equal(capable, memory == MEMORY_GPU);
		expect_buffer(buffer);
	}
}

CASE(a_copy_checks_its_allocation_and_its_registration, ON_GPU)
{
	char *host = map(PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
	CUdeviceptr device = address_of(buffer_create(SIZE));

	expect_cuda(cuMemHostRegister(host, MIB, 0));
	expect_cuda(cuMemHostRegister(host + MIB, MIB, 0));
	expect_equal(gpu()->cuMemHostRegister(host, MIB, 0),
		     CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
	expect_equal(gpu()->cuMemcpyHtoDAsync(device + MIB + 1, host, MIB, NULL),
		     CUDA_ERROR_INVALID_VALUE);
	expect_equal(gpu()->cuMemcpyHtoDAsync(device, host + 1, MIB, NULL),
		     CUDA_ERROR_INVALID_VALUE);
	expect_cuda(cuMemHostUnregister(host));
	expect_cuda(cuMemHostUnregister(host + MIB));
	munmap(host, SIZE);
}

CASE(a_copy_may_not_span_adjacent_allocations, ON_GPU)
{
	struct buffer *source = buffer_of(MEMORY_PINNED, SIZE), *pair[2];

	buffers_adjacent(MEMORY_POOL, SIZE / 2, pair);
	expect_equal(gpu()->cuMemcpyHtoDAsync(address_of(pair[0]), source->pointer, SIZE, NULL),
		     CUDA_ERROR_INVALID_VALUE);
}

CASE(a_pinned_source_is_read_when_its_copy_runs, ON_GPU)
{
	struct buffer *source = buffer_of(MEMORY_PINNED, SIZE), *target = buffer_create(SIZE);
	CUstream stream = gpu_stream(CU_STREAM_NON_BLOCKING);
	struct gate *gate = gpu_gate(stream);

	expect_cuda(cuMemcpyHtoDAsync(address_of(target), source->pointer, SIZE, stream));
	expect_equal(gpu()->cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
	buffer_scramble(source, 0, SIZE);
	gate_open(gate);
	expect_cuda(cuStreamSynchronize(stream));
	memcpy(target->model, source->model, SIZE);
	expect_buffer(target);
}

CASE(the_legacy_stream_waits_for_blocking_streams, ON_GPU)
{
	struct buffer *buffer = buffer_create(SIZE);
	CUstream blocking = gpu_stream(CU_STREAM_DEFAULT);

	gpu_spin(blocking, SPIN_MS);
	expect_cuda(cuMemsetD8Async(address_of(buffer), 1, SIZE, blocking));
	expect_cuda(cuMemsetD8Async(address_of(buffer), 2, SIZE, NULL));
	expect_cuda(cuCtxSynchronize());
	memset(buffer->model, 2, SIZE);
	expect_buffer(buffer);
}

static void count(void *calls)
{
	++*(int *)calls;
}

CASE(a_graph_replays_its_host_functions, ON_GPU)
{
	CUstream stream = gpu_stream(CU_STREAM_NON_BLOCKING);
	CUgraphExec replay;
	int calls = 0;

	expect_cuda(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	expect_cuda(cuLaunchHostFunc(stream, count, &calls));
	replay = gpu_end_capture(stream);
	expect_cuda(cuGraphLaunch(replay, stream));
	expect_cuda(cuGraphLaunch(replay, stream));
	expect_cuda(cuStreamSynchronize(stream));
	expect_equal(calls, 2);
}

static char first_byte_by_gpu(const struct buffer *buffer, const void *mapping)
{
	char byte;

	buffer_store(buffer, 0, mapping, SIZE);
	buffer_load(buffer, 0, &byte, 1);
	return byte;
}

CASE(pinned_page_cache_shows_writes_but_not_new_pages, ON_GPU)
{
	int fd = scratch_fd(open(".", O_TMPFILE | O_RDWR | O_CLOEXEC, 0600));
	struct buffer *buffer = buffer_create(SIZE);
	void *mapping;

	expect_equal(pwrite(fd, buffer->model, SIZE, 0), SIZE);
	mapping = map(PROT_READ, MAP_SHARED, fd);
	expect_cuda(cuMemHostRegister(mapping, SIZE, CU_MEMHOSTREGISTER_READ_ONLY));
	expect_equal(pwrite(fd, "a", 1, 0), 1);
	expect_equal(first_byte_by_gpu(buffer, mapping), 'a');
	expect_equal(pwrite(fd, buffer->model, 1, 0), 1);
	expect_success(ftruncate(fd, 0));
	expect_success(ftruncate(fd, SIZE));
	expect_equal(pwrite(fd, (char[]){(char)~buffer->model[0]}, 1, 0), 1);
	expect_equal(*(volatile char *)mapping, (char)~buffer->model[0]);
	expect_equal(first_byte_by_gpu(buffer, mapping), buffer->model[0]);
	expect_cuda(cuMemHostUnregister(mapping));
	munmap(mapping, SIZE);
}

static void use_cuda_after_fork(void *driver)
{
	CUdeviceptr pointer;

	expect_equal(((const struct gpu *)driver)->cuMemAlloc(&pointer, 1),
		     CUDA_ERROR_NOT_INITIALIZED);
}

CASE(a_forked_child_cannot_use_cuda, ON_GPU)
{
	expect_child_passes(start_child(use_cuda_after_fork, (void *)gpu()));
}
