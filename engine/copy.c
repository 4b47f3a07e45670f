/* The copy stage: moves a chunk's bytes between the buffer and its slot or the page cache. */
#include "engine/cuda/batch.h"
#include "engine/run.h"

#include <errno.h>
#include <string.h>

/* A driver call costs as much as moving this many bytes within a slot. */
#define GATHER_MAX (32 * KIB)
/* Up to this much takes less time to cross the link than a blocked thread takes to wake. */
#define SPIN_BYTES_MAX (4 * MIB)
/* The gap before a submission this large costs the link 2%. */
#define SUBMISSION_ENOUGH (8 * MIB)

/*
 * Large reads share a stream, so that their copies run in the order they were queued. Of two
 * streams, the copy engine may serve one for as long as it has work, while the other's chunks wait.
 */
void copy_choose_stream(struct run *run)
{
	struct device *device = run->device;
	CUstream spare = NULL, shared;

	run->stream = run->lane->stream;
	if (!device->context || !takes_turns(run) || run->job->write)
		return;
	shared = device->large_reads;
	if (!shared && CUDA(cuStreamCreate, &spare, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS &&
	    !atomic_compare_exchange_strong(&device->large_reads, &shared, spare))
		CUDA(cuStreamDestroy, spare);
	run->stream = device->large_reads ?: run->stream;
}

static char *host_side(const struct chunk *chunk, const struct piece *piece)
{
	return chunk->slot ? chunk->bytes + piece->place : (char *)pinned_source(piece);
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
			memmove(chunk->bytes + place, host_side(chunk, piece), piece->done);
			piece->place = place;
		}
	}
}

/* One copy serves the pieces that follow each other on both sides. */
static void add_copies(struct copy_batch *batch, const struct chunk *chunk)
{
	const struct piece *piece = chunk->plan.pieces, *end = piece + chunk->plan.count;

	while (piece < end) {
		const struct piece *first = piece;
		CUdeviceptr address = piece_address(piece);
		char *host = host_side(chunk, piece);
		uint64_t length = 0;

		do
			length += copy_length(chunk, piece++);
		while (piece < end && piece->mapping == first->mapping &&
		       piece->range->allocation == first->range->allocation &&
		       piece_address(piece) == address + length &&
		       host_side(chunk, piece) == host + length);
		if (length)
			copy_batch_add(batch, address, host, length);
	}
}

void copy_start(struct run *run, struct chunk *chunk)
{
	if (!run->device->context) {
		lane_start_task(run->lane, chunk, pool_unless_alone(run, run->engine->copiers),
				copy_on_host);
		return;
	}
	if (chunk->slot && !slot_pin(chunk->slot))
		outcome_note(&run->job->outcome, GDSFS_REASON_NO_PINNED_MEMORY);
	if (chunk->slot && !run->job->write)
		gather(chunk);
	STAILQ_INSERT_TAIL(&run->copies.ready, chunk, link);
	run->copies.ready_bytes += chunk->plan.used;
	run->copies.bytes += chunk->plan.used;
	run->copies.chunks++;
}

/* Waits out the stream, so that no copy is left running. If even that fails, none can be. */
static void note_failure(struct run *run)
{
	bool drained = false;

	for (int attempt = 0; attempt < 2 && !drained; attempt++)
		drained = CUDA(cuStreamSynchronize, run->stream) == CUDA_SUCCESS;
	if (!drained)
		run->device->broken = true;
	outcome_note(&run->job->outcome, GDSFS_REASON_DRIVER_ERROR);
}

/* Moves the chunks of `from`, up to the end of their submission, to `finished`. */
static void end_submission(struct run *run, struct chunk_queue *from, CUresult result,
			   struct chunk_queue *finished)
{
	struct chunk *chunk;

	if (result != CUDA_SUCCESS)
		note_failure(run);
	do {
		chunk = STAILQ_FIRST(from);
		STAILQ_REMOVE_HEAD(from, link);
		STAILQ_INSERT_TAIL(finished, chunk, link);
		run->copies.chunks--;
		run->copies.bytes -= chunk->plan.used;
		if (result != CUDA_SUCCESS)
			run_record(chunk->plan.pieces, chunk->plan.count, 0, -EIO);
	} while (chunk != chunk->last_submitted);
}

/* An event that can be blocked on costs an interrupt, which is too dear for every cached chunk. */
static CUresult record_event(struct run *run, struct chunk *chunk)
{
	bool blocks = !is_quick(chunk->route, chunk->waits);
	unsigned int flags = CU_EVENT_DISABLE_TIMING | (blocks ? CU_EVENT_BLOCKING_SYNC : 0);
	CUresult result = CUDA_SUCCESS;

	chunk->copied = chunk->events[blocks];
	if (!chunk->copied)
		result = CUDA(cuEventCreate, &chunk->copied, flags);
	if (result != CUDA_SUCCESS)
		return result;
	chunk->events[blocks] = chunk->copied;
	return CUDA(cuEventRecord, chunk->copied, run->stream);
}

/* Whether all that is left of the job is a short wait for the link, on a stream of its own. */
static bool is_nearly_done(struct run *run)
{
	return run->in_flight == run->copies.chunks && run->copies.bytes <= SPIN_BYTES_MAX &&
	       !planner_peek(&run->planner) && run->stream == run->lane->stream;
}

void copy_submit(struct run *run, struct chunk_queue *finished)
{
	struct copies *copies = &run->copies;
	struct chunk *chunk, *last = STAILQ_FIRST(&copies->ready);
	struct copy_batch batch;
	CUresult result;
	bool at_once;

	if (!last)
		return;
	at_once = is_nearly_done(run);
	/* While the link has enough to do, chunks gather, so that they can go in one call. */
	if (!at_once && copies->submissions >= 2 && copies->ready_bytes < SUBMISSION_ENOUGH)
		return;
	copy_batch_start(&batch, run->stream, !run->job->write);
	STAILQ_FOREACH(chunk, &copies->ready, link)
	{
		add_copies(&batch, chunk);
		last = chunk;
	}
	STAILQ_FOREACH(chunk, &copies->ready, link)
	chunk->last_submitted = last;
	copies->ready_bytes = 0;
	result = copy_batch_flush(&batch);
	if (result == CUDA_SUCCESS)
		result = at_once ? CUDA(cuStreamSynchronize, run->stream) : record_event(run, last);
	if (result != CUDA_SUCCESS || at_once) {
		end_submission(run, &copies->ready, result, finished);
		return;
	}
	STAILQ_CONCAT(&copies->submitted, &copies->ready);
	copies->submissions++;
}

void copy_collect(struct run *run, bool wait, struct chunk_queue *finished)
{
	struct copies *copies = &run->copies;

	for (; copies->submissions; copies->submissions--) {
		CUevent copied = STAILQ_FIRST(&copies->submitted)->last_submitted->copied;
		CUresult result;

		if (wait && is_nearly_done(run))
			result = CUDA(cuStreamSynchronize, run->stream);
		else
			result = wait ? CUDA(cuEventSynchronize, copied)
				      : CUDA(cuEventQuery, copied);
		if (result == CUDA_ERROR_NOT_READY)
			return;
		end_submission(run, &copies->submitted, result, finished);
		wait = false;
	}
}
