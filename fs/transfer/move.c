/* Sends a transfer to its worker, keeps the kernel's cache of the file true, and replies. */
#include "fs/transfer/move.h"

#include "fs/transfer/workers.h"

#include <errno.h>
#include <fcntl.h>

/* Writes the kernel's dirty pages of the transfer's bytes back, and drops them and the size. */
static void invalidate(const struct request *request, fuse_ino_t inode, bool written)
{
	const struct transfer_message *message = &request->message.transfer;
	bool appends = (message->flags & GDSFS_APPEND) || (message->files[0].open_flags & O_APPEND);
	uint64_t start = INT64_MAX, end = 0;

	for (uint32_t i = 0; i < message->range_count; i++) {
		start = min_u64(start, message->ranges[i].file_offset);
		end = max_u64(end, message->ranges[i].file_offset + message->ranges[i].length);
	}
	/* A length of 0 means to the end. A replay may have failed before it had its ranges. */
	if (appends || request->replayed)
		start = end = 0;
	else if (start >= end)
		return;
	if (written)
		tree_extend(request->service->mount, inode, end ? end : UINT64_MAX);
	fuse_lowlevel_notify_inval_inode(request->service->mount->session, inode, (off_t)start,
					 (off_t)(end - start));
}

static void reply(struct request *request)
{
	const struct stats_source source = {
		.uid = request->caller.uid,
		.thread = request->caller.thread,
		.inode = request->inode,
		.gpu_uuid = is_all_zero(request->gpu_uuid, UUID_SIZE) ? NULL : request->gpu_uuid,
	};

	outcome_to_result(&request->outcome, &request->payload.head.result);
	stats_add_transfer(request->service->mount, &source, is_write(request), &request->outcome,
			   now_ns() - request->started_ns);
	request_finish(request, 0);
}

static void invalidate_and_reply(struct task *task)
{
	struct request *request = container_of(task, struct request, task);

	invalidate(request, request->inode, true);
	reply(request);
}

/* `results` is NULL if the worker died: then nothing is known to have moved. */
static void record_results(struct request *request, const struct wire_result *results, int error)
{
	const struct transfer_message *message = &request->message.transfer;

	if (is_single(request)) {
		request->outcome.error = results ? results[0].error : error;
		return;
	}
	for (uint32_t i = 0; results && i < message->range_count; i++) {
		struct gdsfs_range *entry = entry_at(request, request->entry_of_range[i]);

		entry->bytes = results[i].bytes;
		entry->error = (int32_t)-results[i].error;
	}
	for (uint32_t i = 0; !results && i < entry_count(request); i++)
		if (!entry_at(request, i)->error)
			entry_at(request, i)->error = -error;
	request->outcome.error = 0;
	for (uint32_t i = 0; i < entry_count(request) && !request->outcome.error; i++)
		request->outcome.error = -entry_at(request, i)->error;
}

static void start_again(struct task *task)
{
	move_start(container_of(task, struct request, task));
}

/* What libcufile has brought down goes to a new worker, which leaves libcufile alone. */
static bool replay(struct request *request)
{
	const struct transfer_message *message = &request->message.transfer;

	if (!request->lost_to_cufile || request->replayed || request->stop ||
	    message->buffer.kind == GDSFS_BUFFER_REGISTERED || (message->flags & GDSFS_APPEND) ||
	    (message->files[0].open_flags & O_APPEND))
		return false;
	request->replayed = true;
	request_close_fds(request);
	return request_defer(request, request->service->invalidators, start_again) == 0;
}

static void answered(struct request *request, const struct reply_message *answer, int error)
{
	if (!answer && replay(request))
		return;
	if (answer && answer->refusal)
		error = answer->refusal;
	else if (answer && is_single(request) && answer->results[0].error == -EFAULT &&
		 !answer->results[0].bytes)
		error = -EFAULT;
	/* The first try of a replay may have moved bytes, so it can no longer be refused whole. */
	if (error && request->replayed && error != request->stop)
		error = -ECONNRESET;
	else if (error && (answer || (error != -ECONNRESET && error != request->stop))) {
		request_finish(request, error);
		return;
	}
	if (!error)
		request->outcome = answer->outcome;
	if (error == -ECONNRESET)
		outcome_note(&request->outcome, GDSFS_REASON_WORKER_UNAVAILABLE);
	record_results(request, error ? NULL : answer->results, error);
	if (!is_write(request)) {
		reply(request);
	} else if (request_defer(request, request->service->invalidators, invalidate_and_reply)) {
		/* Without a thread, the least is to say that the kernel's view may be old. */
		request->outcome.error = -ENOMEM;
		reply(request);
	}
}

/*
 * Stores to a shared mapping must reach the backing file before a read, and before a write too:
 * afterwards they would land on top of its bytes.
 */
static void flush_and_submit(struct task *task)
{
	struct request *request = container_of(task, struct request, task);

	for (unsigned int i = 0; i < request->dirty_count; i++)
		invalidate(request, request->dirty_inodes[i], false);
	workers_submit(request);
}

void move_start(struct request *request)
{
	int error = move_prepare(request);

	request->answered = answered;
	if (!error && request->dirty_count)
		error = request_defer(request, request->service->invalidators, flush_and_submit);
	else if (!error)
		workers_submit(request);
	if (error)
		answered(request, NULL, error);
}
