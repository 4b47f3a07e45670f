/* Copies and fills: checked when they are queued, and run later by the engine. */
#include "engine/base/fd.h"
#include "tests/doubles/cuda/double.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>

#define BOUNCE_SIZE (256 * KIB)

enum side {
	HOST,
	DEVICE,
	EITHER
};

static bool is_in_file(struct place place)
{
	return place.region && place.region->fd >= 0;
}

static int store(struct place to, uint64_t at, const void *bytes, uint64_t size)
{
	uint64_t done;

	if (is_in_file(to))
		return pwrite_all(to.region->fd, bytes, size, to.address - to.region->start + at,
				  &done);
	memcpy(pointer_to(to.address + at), bytes, size);
	return 0;
}

/* Zeros become a hole, so that gigabytes of a sparse file cost no memory. */
static int store_sparsely(struct place to, uint64_t at, const char *bytes, uint64_t size)
{
	if (is_in_file(to) && size >= BOUNCE_SIZE && !bytes[0] &&
	    !memcmp(bytes, bytes + 1, size - 1) &&
	    fallocate(to.region->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
		      (off_t)(to.address - to.region->start + at), (off_t)size) == 0)
		return 0;
	return store(to, at, bytes, size);
}

static int load(struct place from, uint64_t at, void *bytes, uint64_t size)
{
	uint64_t done;

	return pread_all(from.region->fd, bytes, size, from.address - from.region->start + at,
			 &done);
}

static int copy_from_page_cache(const struct work *work, uint64_t at, uint64_t *size)
{
	const void *bytes =
		page_cache_locate(work->from.region->page_cache, work->from.address + at, size);
	int error = store(work->to, at, bytes, *size);

	if (error != -EFAULT)
		return error;
	*size = 0; /* the file shrank just now, and the next look finds its pages gone */
	return 0;
}

/* Moves a piece from offset `at` on, and sets *size to its length. */
static int move_piece(const struct work *work, uint64_t at, uint64_t *size)
{
	static char bounce[BOUNCE_SIZE]; /* there is one copy engine */
	struct place from = work->from;
	int error;

	if (work->kind == WORK_FILL) {
		*size = min_u64(*size, sizeof(bounce));
		return store(work->to, at, memset(bounce, work->value, *size), *size);
	}
	if (work->staged)
		return store(work->to, at, (char *)work->staged + at, *size);
	if (from.region && from.region->page_cache)
		return copy_from_page_cache(work, at, size);
	if (!is_in_file(from))
		return store_sparsely(work->to, at, pointer_to(from.address + at), *size);
	if (!is_in_file(work->to))
		return load(from, at, pointer_to(work->to.address + at), *size);
	*size = min_u64(*size, sizeof(bounce));
	error = load(from, at, bounce, *size);
	return error ? error : store(work->to, at, bounce, *size);
}

bool run_copy(const struct work *work)
{
	for (uint64_t at = 0, size; at < work->size; at += size) {
		size = work->size - at;
		if (move_piece(work, at, &size) < 0)
			return false;
	}
	return true;
}

static bool is_on_gpu(struct place place)
{
	return place.region && !is_host_region(place.region);
}

static bool find_place(uint64_t address, uint64_t size, enum side side, struct place *place)
{
	*place = (struct place){.region = region_at(address), .address = address};
	if (!place->region)
		return address && side != DEVICE;
	if (side == HOST && is_in_file(*place))
		return false;
	return region_covers(place->region, address, size);
}

static void trace(const struct work *work)
{
	const struct region *host = is_on_gpu(work->to) ? work->from.region : work->to.region;

	if (is_on_gpu(work->to) && is_on_gpu(work->from))
		trace_copy("on_gpu", work->size, "none");
	else if (host && host->page_cache)
		trace_copy("to_gpu", work->size, "pinned_file");
	else
		trace_copy(is_on_gpu(work->to) ? "to_gpu" : "from_gpu", work->size,
			   host ? "pinned" : "pageable");
}

static CUresult submit_and_wait(CUstream handle, const struct work *work)
{
	CUstream stream;
	CUresult error = find_stream(handle, &stream);

	if (!error)
		error = submit(handle, work);
	if (error || stream->capture)
		return error;
	return wait_for_mark((struct mark){stream->id, driver.last_serial});
}

/* As on a GPU, a pageable source is read during the call, and a pageable target is waited for. */
static CUresult copy(uint64_t to, enum side to_side, uint64_t from, enum side from_side,
		     uint64_t size, CUstream stream, bool wait)
{
	struct work work = {.kind = WORK_COPY, .size = size};

	if (!size)
		return CUDA_SUCCESS;
	if (!find_place(to, size, to_side, &work.to) ||
	    !find_place(from, size, from_side, &work.from) ||
	    (work.to.region && work.to.region->read_only))
		return CUDA_ERROR_INVALID_VALUE;
	trace(&work);
	if (wait || !work.to.region)
		return submit_and_wait(stream, &work);
	if (!work.from.region)
		work.staged = pointer_to(from);
	return submit(stream, &work);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount,
			   CUstream hStream)
{
	ENTER(NEEDS_CONTEXT);
	return copy(dstDevice, DEVICE, (uintptr_t)srcHost, HOST, ByteCount, hStream, false);
}

CUresult cuMemcpyDtoHAsync(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount, CUstream hStream)
{
	ENTER(NEEDS_CONTEXT);
	return copy((uintptr_t)dstHost, HOST, srcDevice, DEVICE, ByteCount, hStream, false);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount,
			   CUstream hStream)
{
	ENTER(NEEDS_CONTEXT);
	return copy(dstDevice, DEVICE, srcDevice, DEVICE, ByteCount, hStream, false);
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
	ENTER(NEEDS_CONTEXT);
	return copy(dst, EITHER, src, EITHER, ByteCount, hStream, false);
}

CUresult cuMemcpyHtoD(CUdeviceptr dstDevice, const void *srcHost, size_t ByteCount)
{
	ENTER(NEEDS_CONTEXT);
	return copy(dstDevice, DEVICE, (uintptr_t)srcHost, HOST, ByteCount, NULL, true);
}

CUresult cuMemcpyDtoH(void *dstHost, CUdeviceptr srcDevice, size_t ByteCount)
{
	ENTER(NEEDS_CONTEXT);
	return copy((uintptr_t)dstHost, HOST, srcDevice, DEVICE, ByteCount, NULL, true);
}

/* This one and cuMemsetD8 do not wait on a GPU either. */
CUresult cuMemcpyDtoD(CUdeviceptr dstDevice, CUdeviceptr srcDevice, size_t ByteCount)
{
	ENTER(NEEDS_CONTEXT);
	return copy(dstDevice, DEVICE, srcDevice, DEVICE, ByteCount, NULL, false);
}

CUresult cuMemcpy(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount)
{
	ENTER(NEEDS_CONTEXT);
	return copy(dst, EITHER, src, EITHER, ByteCount, NULL, true);
}

static CUresult fill(uint64_t to, uint8_t value, uint64_t size, CUstream stream)
{
	struct work work = {.kind = WORK_FILL, .size = size, .value = value};

	if (!size)
		return CUDA_SUCCESS;
	if (!find_place(to, size, DEVICE, &work.to) || work.to.region->read_only)
		return CUDA_ERROR_INVALID_VALUE;
	return submit(stream, &work);
}

CUresult cuMemsetD8Async(CUdeviceptr dstDevice, unsigned char uc, size_t N, CUstream hStream)
{
	ENTER(NEEDS_CONTEXT);
	return fill(dstDevice, uc, N, hStream);
}

CUresult cuMemsetD8(CUdeviceptr dstDevice, unsigned char uc, size_t N)
{
	ENTER(NEEDS_CONTEXT);
	return fill(dstDevice, uc, N, NULL);
}

/* In the form of CUDA 12.8, which later headers hide behind a newer one. */
CUresult copy_batch(const CUdeviceptr *targets, const CUdeviceptr *sources, const size_t *sizes,
		    size_t count, const void *attributes, const size_t *attribute_starts,
		    size_t attribute_count, size_t *failed,
		    CUstream handle) __asm__("cuMemcpyBatchAsync");

/* A bad entry fails the call with nothing queued. The copies run last to first. */
CUresult copy_batch(const CUdeviceptr *targets, const CUdeviceptr *sources, const size_t *sizes,
		    size_t count, const void *attributes, const size_t *attribute_starts,
		    size_t attribute_count, size_t *failed, CUstream handle)
{
	const CUresult entered __attribute__((cleanup(leave))) =
		enter("cuMemcpyBatchAsync", NEEDS_CONTEXT);
	CUresult error = entered;
	struct place place;
	CUstream stream;

	if (!error)
		error = find_stream(handle, &stream);
	if (error)
		return error;
	if (stream->capture)
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	if (stream->legacy || !count || !attributes || !attribute_count || attribute_starts[0] ||
	    !failed)
		return CUDA_ERROR_INVALID_VALUE;
	for (*failed = 0; *failed < count; ++*failed)
		if (!find_place(targets[*failed], sizes[*failed], EITHER, &place) ||
		    !find_place(sources[*failed], sizes[*failed], EITHER, &place))
			return CUDA_ERROR_INVALID_VALUE;
	*failed = SIZE_MAX;
	while (!error && count--)
		error = copy(targets[count], EITHER, sources[count], EITHER, sizes[count], stream,
			     false);
	return error;
}
