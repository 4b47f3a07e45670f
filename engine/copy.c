/* Gathers the copies of a job's chunks, and gives them to the driver in few calls. */
#include "engine/copy.h"

#include "engine/cuda/batch.h"

#include <errno.h>
#include <string.h>

/* A driver call costs as much as moving this many bytes within a slot. */
#define GATHER_MAX (32 * KIB)
/* Up to this much takes less time to cross the link than a blocked thread takes to wake. */
#define SPIN_BYTES_MAX (4 * MIB)
/* Less than this crosses the link in the time that its submission takes. */
#define SUBMISSION_LEAST (256 * KIB)
/* The gap before a submission this large costs the link 2%. */
#define SUBMISSION_ENOUGH (8 * MIB)
#define SUBMISSION_ENOUGH_AT_END (2 * MIB)
/* Events, and the looks at them, cost a read of up to this size more than they can save. */
#define UNWATCHED_MAX (2 * MIB)
/* Beyond this, a job would gather its whole share of chunks, and read none while they cross. */
#define CONTENDING_JOBS_MAX 4
/* One runs, and the next is there when it ends. */
#define SUBMISSIONS_AHEAD 2

/*
 * Large reads share a stream, so that their copies run in the order they were queued. Of two
 * streams, the copy engine may serve one for as long as it has work, while the other's chunks wait.
 */
void copy_choose_stream(struct pipeline *pipeline)
{
	struct device *device = pipeline->device;
	CUstream spare = NULL, shared;

	pipeline->stream = pipeline->resources->stream;
	if (!device->context || pipeline->total <= LARGE_READ || pipeline->job->write)
		return;
	shared = device->large_reads;
	if (!shared && CUDA(cuStreamCreate, &spare, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS &&
	    !atomic_compare_exchange_strong(&device->large_reads, &shared, spare))
		CUDA(cuStreamDestroy, spare);
	pipeline->stream = device->large_reads ?: pipeline->stream;
}

static char *host_side(const struct chunk *chunk, const struct piece *piece)
{
	if (piece->pages)
		return piece->pages->bytes + (piece_file_offset(piece) - piece->pages->offset);
	return chunk->claim.slot.bytes + piece->place;
}

static void copy_on_host(struct work *work)
{
	const struct chunk *chunk = chunk_of(work);

	for (unsigned int i = 0; i < chunk->plan.count; i++) {
		const struct piece *piece = &chunk->plan.pieces[i];
		char *buffer = (char *)(uintptr_t)piece_address(piece);

		if (chunk->pipeline->job->write)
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
			memmove(chunk->claim.slot.bytes + place, host_side(chunk, piece),
				piece->done);
			piece->place = place;
		}
	}
}

void copy_begin(struct chunk *chunk)
{
	struct pipeline *pipeline = chunk->pipeline;
	struct copies *copies = &pipeline->copies;
	struct chunk *before = TAILQ_LAST(&copies->ready, chunk_queue);

	if (!pipeline->device->context) {
		chunk_start_work(chunk, RUN_ON_COPIER, copy_on_host);
		return;
	}
	if (chunk->claim.slot.bytes && !slot_pin(&chunk->claim.slot))
		outcome_note(&pipeline->job->outcome, GDSFS_REASON_NO_PINNED_MEMORY);
	if (chunk->claim.slot.bytes && chunk->waits && !pipeline->job->write)
		gather(chunk);
	while (before && before->position > chunk->position)
		before = TAILQ_PREV(before, chunk_queue, link);
	if (before)
		TAILQ_INSERT_AFTER(&copies->ready, before, chunk, link);
	else
		TAILQ_INSERT_HEAD(&copies->ready, chunk, link);
	copies->ready_bytes += chunk->plan.used;
	copies->bytes += chunk->plan.used;
	copies->chunks++;
}

static void note_failure(struct pipeline *pipeline)
{
	if (!cuda_drain(pipeline->stream))
		pipeline->device->broken = true;
	outcome_note(&pipeline->job->outcome, GDSFS_REASON_DRIVER_ERROR);
}

/* Finishes the chunks of `from`, up to the end of their submission. */
static void end_submission(struct pipeline *pipeline, struct chunk_queue *from, CUresult result)
{
	struct chunk *chunk;

	if (result != CUDA_SUCCESS)
		note_failure(pipeline);
	do {
		chunk = TAILQ_FIRST(from);
		TAILQ_REMOVE(from, chunk, link);
		TAILQ_INSERT_TAIL(&pipeline->finished, chunk, link);
		pipeline->copies.chunks--;
		pipeline->copies.bytes -= chunk->plan.used;
		if (result != CUDA_SUCCESS)
			pieces_record(chunk->plan.pieces, chunk->plan.count, 0, -EIO);
	} while (chunk != chunk->last_submitted);
}

/* An event that can be blocked on costs an interrupt, which is too dear for every cached chunk. */
static CUresult record_event(struct pipeline *pipeline, struct chunk *chunk)
{
	bool blocks = chunk->waits || chunk->plan.used > SPIN_BYTES_MAX / 2;
	unsigned int flags = CU_EVENT_DISABLE_TIMING | (blocks ? CU_EVENT_BLOCKING_SYNC : 0);
	CUresult result = CUDA_SUCCESS;

	chunk->copied = chunk->events[blocks];
	if (!chunk->copied)
		result = CUDA(cuEventCreate, &chunk->copied, flags);
	if (result != CUDA_SUCCESS)
		return result;
	chunk->events[blocks] = chunk->copied;
	return CUDA(cuEventRecord, chunk->copied, pipeline->stream);
}

/* Whether all that is left of the job is a short wait for the link, on a stream of its own. */
static bool is_nearly_done(struct pipeline *pipeline)
{
	return pipeline->in_flight == pipeline->copies.chunks &&
	       pipeline->copies.bytes <= SPIN_BYTES_MAX && !planner_peek(&pipeline->planner) &&
	       pipeline->stream == pipeline->resources->stream;
}

/* Whether the job needs no slot back, and so can leave its copies to one wait at its end. */
static bool needs_no_events(struct pipeline *pipeline)
{
	return pipeline->total <= UNWATCHED_MAX && !pipeline->job->write &&
	       !planner_peek(&pipeline->planner);
}

/*
 * Chunks gather while the link has enough to do, or while they are few and more are about to be.
 * The driver takes one call at a time, so with more jobs each must make fewer.
 */
static bool should_gather_more(struct pipeline *pipeline)
{
	uint64_t jobs = min_u64(share_active_jobs(pipeline->share), CONTENDING_JOBS_MAX);
	const struct copies *copies = &pipeline->copies;

	if (copies->submissions >= SUBMISSIONS_AHEAD && !needs_no_events(pipeline))
		return copies->ready_bytes < (is_in_last_stretch(pipeline) && jobs == 1
						      ? SUBMISSION_ENOUGH_AT_END
						      : SUBMISSION_ENOUGH);
	return copies->ready_bytes < SUBMISSION_LEAST * jobs &&
	       pipeline->in_flight > copies->chunks && !TAILQ_FIRST(&copies->ready)->waits;
}

/* Returns the last of the ready chunks. Of a read, only what the file gave is copied. */
static struct chunk *add_ready(struct pipeline *pipeline, struct copy_batch *batch)
{
	struct chunk *chunk, *last = TAILQ_LAST(&pipeline->copies.ready, chunk_queue);

	TAILQ_FOREACH(chunk, &pipeline->copies.ready, link) {
		const struct piece *piece = chunk->plan.pieces, *end = piece + chunk->plan.count;

		for (; piece < end; piece++)
			copy_batch_add(
				batch,
				&(struct copy){
					.gpu = piece_address(piece),
					.host = (uintptr_t)host_side(chunk, piece),
					.length = batch->to_gpu ? piece->done : piece->length,
					.gpu_region = piece->range->allocation,
					.host_region =
						piece->pages
							?: (const void *)chunk->claim.slot.slab,
				});
		chunk->last_submitted = last;
	}
	return last;
}

void copy_submit(struct pipeline *pipeline)
{
	struct copies *copies = &pipeline->copies;
	struct copy_batch batch;
	struct chunk *last;
	CUresult result;
	bool at_once;

	if (TAILQ_EMPTY(&copies->ready))
		return;
	at_once = is_nearly_done(pipeline);
	if (!at_once && should_gather_more(pipeline))
		return;
	copy_batch_start(&batch, pipeline->stream, !pipeline->job->write);
	last = add_ready(pipeline, &batch);
	copies->ready_bytes = 0;
	last->copied = NULL;
	result = copy_batch_flush(&batch);
	if (result == CUDA_SUCCESS && at_once)
		result = CUDA(cuStreamSynchronize, pipeline->stream);
	else if (result == CUDA_SUCCESS && !needs_no_events(pipeline))
		result = record_event(pipeline, last);
	if (result == CUDA_SUCCESS && !at_once) {
		TAILQ_CONCAT(&copies->submitted, &copies->ready, link);
		copies->submissions++;
		return;
	}
	/* What was submitted before has ended too, so its events need not be asked. */
	for (; result == CUDA_SUCCESS && copies->submissions; copies->submissions--)
		end_submission(pipeline, &copies->submitted, result);
	end_submission(pipeline, &copies->ready, result);
}

void copy_collect(struct pipeline *pipeline, bool wait)
{
	struct copies *copies = &pipeline->copies;

	for (; copies->submissions; copies->submissions--) {
		CUevent copied = TAILQ_FIRST(&copies->submitted)->last_submitted->copied;
		CUresult result;

		if (!wait && !copied)
			return;
		if (wait && (!copied || is_nearly_done(pipeline)))
			result = CUDA(cuStreamSynchronize, pipeline->stream);
		else
			result = wait ? CUDA(cuEventSynchronize, copied)
				      : CUDA(cuEventQuery, copied);
		if (result == CUDA_ERROR_NOT_READY)
			return;
		end_submission(pipeline, &copies->submitted, result);
		wait = false;
	}
}
