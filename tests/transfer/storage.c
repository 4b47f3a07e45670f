/* Transfers on storage that is slow or faulty. The mount is on faultfs, with small chunks. */
#include "engine/base/fd.h"
#include "tests/support/cases.h"
#include "tests/support/mount.h"
#include "tests/support/request.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/xattr.h>

/* A slow file of this size takes about a second. */
#define SLOW_SIZE (16 * MIB)
#define TAG 42

struct slow_read {
	struct file *file;
	struct buffer *buffer;
	struct job *job;
	const struct gdsfs_result *result;
};

/* Returns once the first bytes have arrived. With `id`, the buffer is registered. */
static struct slow_read start_slow_read(uint64_t size, uint64_t *id)
{
	struct slow_read read = {.file = file_named("slow", size), .buffer = buffer_create(size)};
	struct gdsfs_transfer transfer = transfer_of(read.buffer, 0, 0, size);

	if (id) {
		*id = register_range(read.file->fd, read.buffer, 0, size);
		transfer.head.buffer = registered(*id, 0);
	}
	transfer.head.tag = TAG;
	read.job = job_start(read.file->fd, GDSFS_IOC_READ, transfer);
	read.result = &read.job->transfer.head.result;
	expect_soon(buffer_is_touched(read.buffer));
	return read;
}

static int cancel(int fd, uint64_t tag)
{
	return call(fd, GDSFS_IOC_CANCEL, &(struct gdsfs_id){.id = tag});
}

static void expect_stopped_early(const struct slow_read *read, int error)
{
	expect_error(job_finish(read->job), 0);
	expect_error(read->result->error, error);
	expect(read->result->bytes < read->buffer->size);
	expect_stopped_at(read->file, read->buffer, read->result->bytes);
}

static void ignore(int signal)
{
	(void)signal;
}

CASE(a_signal_ends_a_transfer_with_the_true_count, ON_BOTH)
{
	uint64_t id;
	struct slow_read read = start_slow_read(SLOW_SIZE, &id);

	expect_success(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = ignore}, NULL));
	expect_error(pthread_kill(read.job->thread, SIGUSR1), 0);
	expect_stopped_early(&read, EINTR);
}

CASE(a_small_read_overtakes_a_large_one_which_a_tag_cancels, ON_BOTH)
{
	struct slow_read read = start_slow_read(SLOW_SIZE, NULL);

	expect_serving();
	expect_error(cancel(read.file->fd, TAG + 1), ENOENT);
	expect_error(cancel(file_open(read.file, O_RDONLY), TAG), ENOENT);
	expect_error(cancel(read.file->fd, TAG), 0);
	expect_stopped_early(&read, ECANCELED);
}

CASE(a_buffer_that_is_unregistered_mid_read_harms_nothing, ON_BOTH)
{
	uint64_t id, failures = counter("worker_failures");
	struct slow_read read = start_slow_read(2 * MIB, &id);

	expect_error(unregister(read.file->fd, id), 0);
	expect_error(job_finish(read.job), 0);
	expect(read.result->error || read.result->bytes == 2 * MIB);
	expect_stopped_at(read.file, read.buffer, read.result->bytes);
	expect_equal(counter("worker_failures"), failures);
}

CASE(a_file_truncated_mid_read_gives_a_short_count, ON_BOTH)
{
	struct slow_read read = start_slow_read(SLOW_SIZE, NULL);

	expect_success(ftruncate(read.file->backing_fd, MIB + 1));
	expect_stopped_early(&read, 0);
	expect(read.result->bytes >= MIB + 1);
}

CASE(a_worker_killed_mid_read_touches_nothing_after_the_reply, ON_BOTH)
{
	struct slow_read read = start_slow_read(SLOW_SIZE, NULL);

	kill_worker();
	expect_stopped_early(&read, ECONNRESET);
}

static void read_until_interrupted(void *buffer)
{
	struct file *file = file_named("slow", SLOW_SIZE);
	struct gdsfs_transfer transfer = transfer_of(buffer, 0, 0, SLOW_SIZE);

	signal(SIGINT, SIG_DFL);
	call(file->fd, GDSFS_IOC_READ, &transfer);
}

CASE(ctrl_c_ends_a_process_in_a_long_transfer, ON_HOST)
{
	struct buffer *buffer = buffer_create(SLOW_SIZE);
	uint64_t bytes = counter("read_bytes");
	pid_t child = start_child(read_until_interrupted, buffer);

	expect_soon(buffer_is_touched(buffer));
	expect_success(kill(child, SIGINT));
	expect_within(1, is_gone(child));
	kill_child(child);
	expect(counter("read_bytes") - bytes < SLOW_SIZE);
}

CASE(short_reads_and_writes_are_resumed, ON_BOTH)
{
	struct file *file = file_named("short", MIB + 1);
	struct buffer *buffer = buffer_create(MIB + 100);

	checked_read(file->fd, file, buffer, 1, 0, MIB + 99);
	checked_write(file->fd, file, buffer_create(MIB), 0, 4097, MIB);
}

CASE(plain_reads_see_neither_zeros_nor_an_early_end_on_such_storage, ON_HOST)
{
	struct file *file = file_named("short", MIB + 1), *failing = file_named("eio", 3 * MIB);
	char *bytes = scratch_memory(failing->size);
	uint64_t done;

	expect_file_through(file, file->fd);
	expect_error(pread_all(failing->fd, bytes, failing->size, 0, &done), -EIO);
	expect_same_bytes(bytes, failing->model, done);
}

/* A remote file is read directly only if it is too large to be cached. */
static struct file *huge_file(const char *prefix, uint64_t modelled_size)
{
	struct file *file = file_named(prefix, modelled_size);

	expect_success(ftruncate(file->backing_fd, 4096 * GIB));
	return file;
}

CASE(a_direct_read_that_completes_by_half_is_resumed, ON_BOTH)
{
	struct file *file = huge_file("short-cached", 2 * MIB);

	expect_equal(
		checked_read(file_open(file, O_RDONLY), file, buffer_create(MIB), 0, 1, MIB).routes,
		ROUTE(DIRECT));
}

CASE(a_direct_read_that_is_refused_or_fails_says_so, ON_BOTH)
{
	struct file *refusing = huge_file("nodirect-cached", MIB),
		    *failing = huge_file("eio-cached", 3 * MIB);
	struct buffer *buffer = buffer_create(3 * MIB);
	struct gdsfs_transfer transfer = transfer_of(buffer, 0, 0, 3 * MIB);
	struct gdsfs_result result =
		checked_read(file_open(refusing, O_RDONLY), refusing, buffer, 0, 0, MIB);

	expect_equal(result.routes, ROUTE(STAGED));
	expect_equal(result.reason, GDSFS_REASON_NO_DIRECT_IO);
	expect_error(call(file_open(failing, O_RDONLY), GDSFS_IOC_READ, &transfer), 0);
	expect_error(transfer.head.result.error, EIO);
	expect(transfer.head.result.bytes <= MIB);
	expect_stopped_at(failing, buffer, transfer.head.result.bytes);
}

CASE(a_pinned_remote_file_shows_another_nodes_write_at_the_next_open, ON_GPU)
{
	struct file *file = file_named("cached", 2 * MIB);
	struct buffer *buffer = buffer_create(2 * MIB);

	read_until_pinned(file, buffer);
	file_scramble(file, file->backing_fd, MIB, 100);
	checked_read(file_open(file, O_RDONLY), file, buffer, 0, 0, 2 * MIB);
}

/* Neither size nor times tell of the change, so only a look at the pinned pages can. */
CASE(replaced_pages_are_noticed_within_one_timestamp_tick, ON_GPU)
{
	static const uint64_t offsets[] = {0, 3 * MIB, 6 * MIB - 4 * KIB};
	struct file *file = file_named("frozen-cached", 6 * MIB);
	struct buffer *buffer = buffer_create(file->size);
	int direct = file_open(file, O_WRONLY | O_DIRECT);

	for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
		read_until_pinned(file, buffer);
		file_scramble(file, direct, offsets[i], 4 * KIB);
		expect_file_through(file, file_open(file, O_RDONLY));
		read_whole(file, buffer);
	}
}

/* faultfs drops its cache at each open here. */
CASE(transfers_on_one_descriptor_fetch_a_remote_file_once, ON_BOTH | BY_NAME)
{
	struct file *file = file_named("frozen-cached", 2 * MIB);
	struct buffer *buffer = buffer_create(file->size);

	read_whole(file, buffer);
	expect_success(fremovexattr(file->backing_fd, "user.fetched"));
	read_whole(file, buffer);
	expect(fgetxattr(file->backing_fd, "user.fetched", NULL, 0) < 0);

	file_scramble(file, file->backing_fd, MIB, 100);
	checked_read(file_open(file, O_RDONLY), file, buffer, 0, 0, file->size);
}

CASE(a_filesystem_without_direct_io_is_staged, ON_BOTH)
{
	struct file *file = file_named("nodirect-cached", MIB);
	struct buffer *buffer = buffer_create(MIB);
	struct gdsfs_result result;

	expect_equal(read_whole(file, buffer).routes, ROUTE(STAGED));
	result = checked_write(file->fd, file, buffer_create(4 * MIB), 0, 0, 4 * MIB);
	expect_equal(result.routes, ROUTE(STAGED));
}

/* The second MiB of such a file cannot be read or written. */
CASE(a_read_error_comes_with_the_bytes_before_it, ON_BOTH)
{
	struct file *file = file_named("eio", 3 * MIB);
	struct buffer *buffer = buffer_create(3 * MIB);
	struct gdsfs_transfer transfer = transfer_of(buffer, 0, 0, 3 * MIB);
	uint64_t errors = counter("errors");

	expect_error(call(file->fd, GDSFS_IOC_READ, &transfer), 0);
	expect_error(transfer.head.result.error, EIO);
	expect(transfer.head.result.bytes <= MIB);
	expect_stopped_at(file, buffer, transfer.head.result.bytes);
	expect_equal(counter("errors") - errors, 1);
	checked_read(file->fd, file, buffer, 0, 2 * MIB, MIB);
}

CASE(a_write_error_comes_with_the_bytes_known_to_be_written, ON_BOTH)
{
	struct file *file = file_named("eio", 0);
	struct buffer *buffer = buffer_create(3 * MIB);
	struct gdsfs_transfer transfer = transfer_of(buffer, 0, 0, 3 * MIB);
	const struct gdsfs_result *result = &transfer.head.result;
	char *written = scratch_memory(MIB);

	expect_error(call(file->fd, GDSFS_IOC_WRITE, &transfer), 0);
	expect_error(result->error, EIO);
	expect(result->bytes <= MIB);
	expect_equal(pread(file->backing_fd, written, result->bytes, 0), result->bytes);
	expect_same_bytes(written, buffer->model, result->bytes);
}

CASE(an_error_in_one_range_of_a_batch_spares_the_others, ON_BOTH)
{
	struct file *file = file_named("eio", 3 * MIB);
	struct buffer *buffer = buffer_create(12 * KIB);
	struct gdsfs_batch *batch = scratch_memory(sizeof(*batch));

	*batch = (struct gdsfs_batch){.head.buffer = buffer->name, .count = 3};
	for (uint64_t i = 0; i < 3; i++)
		batch->ranges[i] = (struct gdsfs_range){
			.file_offset = i * MIB, .buffer_offset = i * 4 * KIB, .length = 4 * KIB};
	expect_error(call(file->fd, GDSFS_IOC_READ_BATCH, batch), 0);
	expect_error(batch->head.result.error, EIO);
	expect_error(batch->ranges[1].error, EIO);
	expect_equal(batch->ranges[0].bytes, model_read(file, buffer, 0, 0, 4 * KIB));
	expect_equal(batch->ranges[2].bytes, model_read(file, buffer, 8 * KIB, 2 * MIB, 4 * KIB));
	/* Stale staging memory would be another file's bytes. */
	expect_buffer(buffer);
}

CASE(a_failed_sync_fails_a_durable_write, ON_HOST)
{
	struct file *file = file_named("nosync", 0);
	struct gdsfs_transfer transfer = transfer_of(buffer_create(KIB), 0, 0, KIB);

	transfer.head.flags = GDSFS_DURABLE;
	expect_error(call(file->fd, GDSFS_IOC_WRITE, &transfer), 0);
	expect_error(transfer.head.result.error, EIO);
}

/* The mount's driver_timeout is shorter than one read of this file. */
CASE(a_worker_that_waits_for_storage_is_not_killed, ON_GPU | BY_NAME | DOUBLE_ONLY)
{
	struct file *file = file_named("stall", 100 * KIB);

	read_whole(file, buffer_create(file->size));
	expect_equal(counter("worker_failures"), 0);
}

CASE(a_dead_daemon_fails_the_transfer_and_its_worker_exits, ON_GPU | BY_NAME)
{
	struct slow_read read = start_slow_read(SLOW_SIZE, NULL);
	pid_t worker = worker_pid();
	int error;

	expect_success(kill(daemon_pid(), SIGKILL));
	expect_within(5, read.job->done);
	error = job_finish(read.job);
	expect(error == ECONNABORTED || error == ENOTCONN);
	expect_within(5, is_gone(worker));
	expect_stopped_at(read.file, read.buffer, 0);
}

CASE(a_daemon_that_is_told_to_stop_answers_the_transfer, ON_GPU | BY_NAME)
{
	struct slow_read read = start_slow_read(SLOW_SIZE, NULL);
	pid_t worker = worker_pid();

	expect_success(kill(daemon_pid(), SIGTERM));
	expect_within(5, read.job->done);
	expect(job_finish(read.job) || read.result->error || read.result->bytes == SLOW_SIZE);
	expect_within(5, is_gone(worker) && is_gone(daemon_pid()));
	expect_stopped_at(read.file, read.buffer, read.job->error ? 0 : read.result->bytes);
}

CASE(a_transfer_outlasts_a_lazy_unmount, ON_GPU | BY_NAME)
{
	struct slow_read read = start_slow_read(4 * MIB, NULL);

	expect_success(umount2(mount_path(), MNT_DETACH));
	expect_error(job_finish(read.job), 0);
	expect_equal(read.result->bytes, model_read(read.file, read.buffer, 0, 0, 4 * MIB));
	expect_buffer(read.buffer);
}
