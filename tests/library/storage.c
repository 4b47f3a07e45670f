/* The library on storage that is slow or faulty. The mount is on faultfs, with small chunks. */
#include "tests/library/library.h"

#include <signal.h>

#define SLOW_SIZE (16 * MIB)

struct slow_batch {
	struct session session;
	struct buffer *buffer;
	struct gdsfs_io *io;
};

static struct slow_batch prepare(uint64_t size)
{
	struct slow_batch batch = {.session = session_named("slow", size),
				   .io = scratch_memory(sizeof(*batch.io))};

	expect_error(gdsfs_context_set(batch.session.context, "chunk_size", "256K"), 0);
	expect_error(gdsfs_context_set(batch.session.context, "threads", "4"), 0);
	batch.buffer = shareable_buffer(batch.session.context, size);
	*batch.io = (struct gdsfs_io){
		.file = batch.session.mounted, .buffer = batch.buffer->pointer, .length = size};
	return batch;
}

static void start(const struct slow_batch *batch, struct gdsfs_queue *queue, uint32_t flags)
{
	expect_error(gdsfs_queue_read(queue, batch->io, 1, NULL, flags, 5), 0);
	expect_soon(buffer_is_touched(batch->buffer));
}

CASE(a_cancelled_batch_completes_with_its_true_count, ON_BOTH)
{
	struct slow_batch batch = prepare(SLOW_SIZE);
	struct gdsfs_queue *queue = open_queue(batch.session.context);

	for (uint32_t way = GDSFS_VIA_MOUNT; way <= GDSFS_IN_PROCESS; way *= 2) {
		start(&batch, queue, way);
		expect_error(gdsfs_queue_cancel(queue, 6), -ENOENT);
		expect_error(gdsfs_queue_cancel(queue, 5), 0);
		expect_error(next_completion(queue).result.error, ECANCELED);
		expect(batch.io->bytes < SLOW_SIZE);
		expect_stopped_at(batch.session.file, batch.buffer, batch.io->bytes);
	}
}

CASE(closing_a_queue_stops_its_batches, ON_GPU)
{
	struct slow_batch batch = prepare(SLOW_SIZE);
	struct gdsfs_queue *queue;

	expect_error(gdsfs_queue_open(batch.session.context, &queue), 0);
	start(&batch, queue, 0);
	gdsfs_queue_close(queue);
	expect(batch.io->bytes < SLOW_SIZE);
	expect_stopped_at(batch.session.file, batch.buffer, 0);
}

CASE(a_read_survives_the_death_of_its_worker, ON_GPU)
{
	struct slow_batch batch = prepare(LARGE);
	struct gdsfs_queue *queue = open_queue(batch.session.context);

	start(&batch, queue, 0);
	kill_worker();
	expect_error(next_completion(queue).result.error, 0);
	expect_equal(batch.io->bytes, model_read(batch.session.file, batch.buffer, 0, 0, LARGE));
	expect_buffer(batch.buffer);
}

CASE(a_storage_error_is_returned_and_releases_a_stream, ON_GPU)
{
	struct session session = session_named("eio", LARGE);
	struct buffer *buffer = buffer_create(LARGE);
	struct gdsfs_result result;

	expect_equal(register_buffer(session.context, buffer, session.mounted), 1);
	for (uint32_t way = GDSFS_VIA_MOUNT; way <= GDSFS_IN_PROCESS; way *= 2) {
		expect_error(
			gdsfs_read(session.mounted, buffer->pointer, LARGE, 0, NULL, way, &result),
			-EIO);
		expect(result.bytes <= MIB);
		expect_stopped_at(session.file, buffer, result.bytes);
		expect_error(gdsfs_stream_read(session.mounted, buffer->pointer, LARGE, 0, NULL,
					       way, &result),
			     0);
		expect_cuda(cuStreamSynchronize(NULL));
		expect_error(result.error, EIO);
		expect_stopped_at(session.file, buffer, result.bytes);
	}
}

static void kill_daemon_or_read(void *argument, unsigned int index)
{
	const struct slow_batch *batch = argument;
	pid_t worker = worker_pid();

	if (index == 0) {
		expect_soon(buffer_is_touched(batch->buffer));
		expect_success(kill(daemon_pid(), SIGKILL));
		return;
	}
	expect(gdsfs_read(batch->io->file, batch->io->buffer, SLOW_SIZE, 0, NULL, 0, NULL) < 0);
	expect(is_gone(worker));
}

CASE(a_read_outlives_the_daemon_only_until_the_worker_has_exited, ON_GPU | BY_NAME)
{
	struct slow_batch batch = prepare(SLOW_SIZE);

	in_threads(2, kill_daemon_or_read, &batch);
	expect_stopped_at(batch.session.file, batch.buffer, 0);
}
