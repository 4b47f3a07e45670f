/* The copy stage: moves a chunk's bytes between the buffer and its slot or the page cache. */
#include "engine/run.h"

#include <errno.h>
#include <string.h>

/* A driver call costs as much as moving this many bytes within a slot. */
#define GATHER_MAX (32 * KIB)
/* Up to this much takes less time to cross the link than a blocked thread takes to wake. */
#define SPIN_BYTES_MAX (4 * MIB)

static char *host_side(const struct chunk *chunk, const struct piece *piece)
{
	return chunk->slot ? chunk->slot->bytes + piece->place : (char *)pinned_source(piece);
}

/* Of a read, only what the file gave is copied. */
static uint32_t copy_length(const struct chunk *chunk, const struct piece *piece)
{
	return chunk->run->job->write ? piece->length : piece->done;
}

static void copy_on_host(struct chunk *chunk)
{
	for (unsigned int i = 0; i < chunk->plan.count; i++) {
		const struct piece *piece = &chunk->plan.pieces[i];
		char *buffer = (char *)(uintptr_t)piece_address(piece);

		if (chunk->run->job->write)
			memcpy(host_side(chunk, piece), buffer, piece->length);
		else
			memcpy(buffer, host_side(chunk, piece), piece->done);
	}
}

/* Closes the gaps that O_DIRECT left between small pieces that are neighbours in the buffer. */
static void gather(struct chunk *chunk)
{
	for (unsigned int i = 1; i < chunk->plan.count; i++) {
		struct piece *piece = &chunk->plan.pieces[i], *before = piece - 1;
		uint32_t place = before->place + before->done;

		if (piece->place != place && piece->done <= GATHER_MAX &&
		    piece_address(piece) == piece_address(before) + before->done) {
			memmove(chunk->slot->bytes + place, host_side(chunk, piece), piece->done);
			piece->place = place;
		}
	}
}

/* One call serves the pieces that follow each other on both sides. */
static CUresult enqueue_copies(struct run *run, const struct chunk *chunk)
{
	const struct piece *piece = chunk->plan.pieces, *end = piece + chunk->plan.count;
	CUresult result = CUDA_SUCCESS;

	while (piece < end && result == CUDA_SUCCESS) {
		const struct pin_mapping *mapping = piece->mapping;
		CUdeviceptr address = piece_address(piece);
		char *host = host_side(chunk, piece);
		uint64_t length = 0;

		do
			length += copy_length(chunk, piece++);
		while (piece < end && piece->mapping == mapping &&
		       piece_address(piece) == address + length &&
		       host_side(chunk, piece) == host + length);
		if (length && run->job->write)
			result = CUDA(cuMemcpyDtoHAsync, host, address, length, run->lane->stream);
		else if (length)
			result = CUDA(cuMemcpyHtoDAsync, address, host, length, run->lane->stream);
	}
	return result;
}

/* Waits out the stream, so that no copy is left running. If even that fails, none can be. */
static void fail_copy(struct run *run, struct chunk *chunk)
{
	bool drained = false;

	for (int attempt = 0; attempt < 2 && !drained; attempt++)
		drained = CUDA(cuStreamSynchronize, run->lane->stream) == CUDA_SUCCESS;
	if (!drained)
		run->device->broken = true;
	run_record(chunk->plan.pieces, chunk->plan.count, 0, -EIO);
	outcome_note(&run->job->outcome, GDSFS_REASON_DRIVER_ERROR);
}

static void do_nothing(struct chunk *chunk)
{
	(void)chunk;
}

static CUresult record_event(struct run *run, struct chunk *chunk)
{
	CUresult result = CUDA_SUCCESS;

	if (!chunk->copied)
		result = CUDA(cuEventCreate, &chunk->copied,
			      CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING);
	if (result != CUDA_SUCCESS)
		chunk->copied = NULL;
	return chunk->copied ? CUDA(cuEventRecord, chunk->copied, run->lane->stream) : result;
}

void copy_start(struct run *run, struct chunk *chunk)
{
	struct thread_pool *pool = pool_unless_alone(run, run->engine->copiers);
	bool at_once = !pool && chunk->plan.used <= SPIN_BYTES_MAX;
	CUresult result;

	if (!run->device->context) {
		lane_start_task(run->lane, chunk, pool, copy_on_host);
		return;
	}
	if (chunk->slot && !slot_pin(chunk->slot))
		outcome_note(&run->job->outcome, GDSFS_REASON_NO_PINNED_MEMORY);
	if (chunk->slot && !run->job->write)
		gather(chunk);
	result = enqueue_copies(run, chunk);
	if (result == CUDA_SUCCESS)
		result = at_once ? CUDA(cuStreamSynchronize, run->lane->stream)
				 : record_event(run, chunk);
	if (result != CUDA_SUCCESS)
		fail_copy(run, chunk);
	if (result != CUDA_SUCCESS || at_once) {
		lane_start_task(run->lane, chunk, NULL, do_nothing);
		return;
	}
	STAILQ_INSERT_TAIL(&run->copying, chunk, link);
	run->copying_chunks++;
	run->copying_bytes += chunk->plan.used;
}

void copy_collect(struct run *run, bool wait, struct chunk_queue *finished)
{
	struct chunk *chunk;
	bool drained = wait && run->copying_chunks && run->copying_bytes <= SPIN_BYTES_MAX &&
		       !planner_peek(&run->planner) &&
		       CUDA(cuStreamSynchronize, run->lane->stream) == CUDA_SUCCESS;

	while ((chunk = STAILQ_FIRST(&run->copying))) {
		CUresult result = CUDA_SUCCESS;

		if (!drained)
			result = wait ? CUDA(cuEventSynchronize, chunk->copied)
				      : CUDA(cuEventQuery, chunk->copied);
		if (result == CUDA_ERROR_NOT_READY)
			return;
		if (result != CUDA_SUCCESS)
			fail_copy(run, chunk);
		wait = false;
		STAILQ_REMOVE_HEAD(&run->copying, link);
		run->copying_chunks--;
		run->copying_bytes -= chunk->plan.used;
		STAILQ_INSERT_TAIL(finished, chunk, link);
	}
}
