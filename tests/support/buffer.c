/* Allocates, fills and compares the tests' buffers. */
#include "tests/support/buffer.h"

#include "tests/support/gpu.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define PIECE_SIZE (2 * MIB)
#define COMPARE_SIZE (4 * MIB)

enum memory test_memory;

static uint64_t pattern_word(uint64_t seed, uint64_t index)
{
	uint64_t word = (index + (seed << 36 | seed >> 28)) * 0x9e3779b97f4a7c15;

	return word ^ (word >> 29) ^ seed;
}

/* The sanitizers would make it the slowest part of every test. */
__attribute__((no_sanitize("address", "thread", "undefined"))) void
pattern_fill(void *bytes, uint64_t size, uint64_t seed, uint64_t offset)
{
	typedef uint64_t __attribute__((aligned(1), may_alias)) unaligned_word;
	unsigned char *out = bytes;

	for (uint64_t at = offset, end = offset + size; at < end;) {
		uint64_t word = pattern_word(seed, at / 8);

		if (at % 8 == 0 && end - at >= 8) {
			*(unaligned_word *)(out + at - offset) = word;
			at += 8;
		} else {
			out[at - offset] = (unsigned char)(word >> at % 8 * 8);
			at++;
		}
	}
}

uint64_t fresh_seed(void)
{
	static atomic_uint count;

	return (uint64_t)getpid() << 24 | ++count;
}

void check_bytes(const char *file, int line, const char *what, uint64_t base, const void *actual,
		 const void *expected, uint64_t size)
{
	const unsigned char *a = actual, *b = expected;
	uint64_t first = 0, last = size - 1;

	if (memcmp(a, b, size) == 0)
		return;
	while (first < last && a[first] == b[first])
		first++;
	while (last > first && a[last] == b[last])
		last--;
	fail_at(file, line, "%s has wrong bytes from %" PRIu64 " (%#x, not %#x) to %" PRIu64, what,
		base + first, a[first], b[first], base + last);
}

static char *allocate_memfd(struct buffer *buffer)
{
	int fd = memfd_create("test buffer", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	char *pointer;

	expect_success(ftruncate(fd, (off_t)buffer->size));
	expect_success(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK));
	pointer = mmap(NULL, buffer->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	expect(pointer != MAP_FAILED);
	buffer->name = (struct gdsfs_buffer){.kind = GDSFS_BUFFER_MEMFD, .fd = fd};
	return pointer;
}

static CUdeviceptr allocate_shareable(struct buffer *buffer)
{
	CUdeviceptr pointer;

	expect_cuda(cuMemAlloc(&pointer, buffer->size));
	expect_cuda(cuIpcGetMemHandle((CUipcMemHandle *)buffer->name.ipc_handle, pointer));
	memcpy(buffer->name.gpu_uuid, gpu()->uuid, sizeof(buffer->name.gpu_uuid));
	buffer->name.kind = GDSFS_BUFFER_CUDA_IPC;
	return pointer;
}

static CUdeviceptr allocate_virtual(uint64_t size)
{
	CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu()->ordinal};
	CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
					  .location = location};
	CUmemAccessDesc access = {location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
	CUdeviceptr pointer;

	expect_cuda(cuMemAddressReserve(&pointer, size, 0, 0, 0));
	for (uint64_t at = 0; at < size; at += PIECE_SIZE) {
		CUmemGenericAllocationHandle piece;

		expect_cuda(cuMemCreate(&piece, PIECE_SIZE, &properties, 0));
		expect_cuda(cuMemMap(pointer + at, PIECE_SIZE, 0, piece, 0));
		expect_cuda(cuMemRelease(piece));
	}
	expect_cuda(cuMemSetAccess(pointer, size, &access, 1));
	return pointer;
}

static void free_virtual(CUdeviceptr pointer, uint64_t size)
{
	expect_cuda(cuCtxSynchronize());
	for (uint64_t at = 0; at < size; at += PIECE_SIZE)
		expect_cuda(cuMemUnmap(pointer + at, PIECE_SIZE));
	expect_cuda(cuMemAddressFree(pointer, size));
}

static void *allocate(struct buffer *buffer)
{
	CUdeviceptr pointer = 0;
	void *host;

	switch (buffer->memory) {
	case MEMORY_MEMFD:
		return allocate_memfd(buffer);
	case MEMORY_HEAP:
		return malloc(buffer->size);
	case MEMORY_PINNED:
		expect_cuda(cuMemHostAlloc(&host, buffer->size, 0));
		return host;
	case MEMORY_GPU:
		pointer = allocate_shareable(buffer);
		break;
	case MEMORY_POOL:
		expect_cuda(cuMemAllocAsync(&pointer, buffer->size, gpu()->stream));
		break;
	case MEMORY_VIRTUAL:
		pointer = allocate_virtual(align_up(buffer->size, PIECE_SIZE));
		break;
	case MEMORY_MANAGED:
		expect_cuda(cuMemAllocManaged(&pointer, buffer->size, CU_MEM_ATTACH_GLOBAL));
		break;
	}
	return (void *)(uintptr_t)pointer;
}

void buffer_free(struct buffer *buffer)
{
	if (!buffer->pointer)
		return;
	if (buffer->memory == MEMORY_MEMFD) {
		munmap(buffer->pointer, buffer->size);
		close(buffer->name.fd);
	} else if (buffer->memory == MEMORY_HEAP) {
		free(buffer->pointer);
	} else if (buffer->memory == MEMORY_PINNED) {
		expect_cuda(cuMemFreeHost(buffer->pointer));
	} else if (buffer->memory == MEMORY_VIRTUAL) {
		free_virtual((uintptr_t)buffer->pointer, align_up(buffer->size, PIECE_SIZE));
	} else {
		expect_cuda(cuMemFree((uintptr_t)buffer->pointer));
	}
	free(buffer->model);
	buffer->pointer = buffer->model = NULL;
}

static void release_buffer(void *buffer)
{
	buffer_free(buffer);
}

struct buffer *buffer_bare(enum memory memory, uint64_t size)
{
	struct buffer *buffer = scratch_memory(sizeof(*buffer));

	*buffer = (struct buffer){.memory = memory, .size = size};
	buffer->pointer = allocate(buffer);
	expect(buffer->pointer);
	defer(release_buffer, buffer);
	return buffer;
}

static struct buffer *give_model(struct buffer *buffer)
{
	buffer->model = malloc(buffer->size);
	expect(buffer->model);
	buffer_scramble(buffer, 0, buffer->size);
	return buffer;
}

struct buffer *buffer_of(enum memory memory, uint64_t size)
{
	return give_model(buffer_bare(memory, size));
}

/* An allocator goes up or down in order, once it has filled its holes. */
void buffers_adjacent(enum memory memory, uint64_t size, struct buffer *pair[2])
{
	struct buffer *last = buffer_bare(memory, size);

	for (int attempt = 0; attempt < 200; attempt++) {
		struct buffer *next = buffer_bare(memory, size);
		bool upwards = next->pointer == last->pointer + size;

		if (upwards || next->pointer + size == last->pointer) {
			pair[!upwards] = give_model(last);
			pair[upwards] = give_model(next);
			return;
		}
		last = next;
	}
	fail("the allocator leaves a gap between any two allocations");
}

struct buffer *buffer_create(uint64_t size)
{
	return buffer_of(test_memory, size);
}

void buffer_scramble(struct buffer *buffer, uint64_t at, uint64_t length)
{
	pattern_fill(buffer->model + at, length, fresh_seed(), at);
	buffer_store(buffer, at, buffer->model + at, length);
}

void buffer_load(const struct buffer *buffer, uint64_t at, void *bytes, uint64_t length)
{
	if (buffer->memory < MEMORY_GPU) {
		memcpy(bytes, buffer->pointer + at, length);
		return;
	}
	expect_cuda(
		cuMemcpyDtoHAsync(bytes, (uintptr_t)buffer->pointer + at, length, gpu()->stream));
	expect_cuda(cuStreamSynchronize(gpu()->stream));
}

void buffer_store(const struct buffer *buffer, uint64_t at, const void *bytes, uint64_t length)
{
	if (buffer->memory < MEMORY_GPU) {
		memcpy(buffer->pointer + at, bytes, length);
		return;
	}
	expect_cuda(
		cuMemcpyHtoDAsync((uintptr_t)buffer->pointer + at, bytes, length, gpu()->stream));
	expect_cuda(cuStreamSynchronize(gpu()->stream));
}

void buffer_adopt(struct buffer *buffer, uint64_t at, uint64_t length)
{
	buffer_load(buffer, at, buffer->model + at, length);
}

/* It races with the transfer on purpose. */
__attribute__((no_sanitize("thread"))) bool buffer_is_touched(const struct buffer *buffer)
{
	uint64_t start;

	if (buffer->memory < MEMORY_GPU)
		start = *(const volatile uint64_t *)buffer->pointer;
	else
		buffer_load(buffer, 0, &start, sizeof(start));
	return memcmp(&start, buffer->model, sizeof(start)) != 0;
}

void check_buffer(const char *file, int line, const struct buffer *buffer)
{
	char *piece;

	if (buffer->memory < MEMORY_GPU) {
		check_bytes(file, line, "the buffer", 0, buffer->pointer, buffer->model,
			    buffer->size);
		return;
	}
	piece = malloc(min_u64(buffer->size, COMPARE_SIZE));
	expect(piece);
	for (uint64_t at = 0; at < buffer->size; at += COMPARE_SIZE) {
		uint64_t length = min_u64(buffer->size - at, COMPARE_SIZE);

		buffer_load(buffer, at, piece, length);
		check_bytes(file, line, "the buffer", at, piece, buffer->model + at, length);
	}
	free(piece);
}
