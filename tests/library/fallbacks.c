/* What the library does when the worker cannot serve. Each case needs a mount of its own. */
#include "tests/library/library.h"

#include <fcntl.h>

/* Unlike session_of, it does not start the worker. */
static struct session cold_session(void)
{
	struct session session = {.context = open_context(SESSION_OPTIONS),
				  .file = file_create(LARGE)};

	session.mounted = open_path(session.context, session.file->path, O_RDWR);
	return session;
}

CASE(reads_go_on_in_process_while_the_worker_starts, ON_GPU | BY_NAME)
{
	struct session session = cold_session();
	struct buffer *buffer = buffer_create(LARGE);
	struct gdsfs_result result = library_read_whole(&session, buffer, 0);

	expect(result.in_process);
	expect_equal(result.reason, GDSFS_REASON_WORKER_STARTING);
	expect_soon(!library_read_whole(&session, buffer, 0).in_process);
}

static void expect_fallback(enum gdsfs_reason reason, int refusal)
{
	struct session session = cold_session();
	struct buffer *buffer = buffer_create(LARGE);
	struct gdsfs_result result, status;

	expect_soon((result = library_read_whole(&session, buffer, 0)).reason !=
		    GDSFS_REASON_WORKER_STARTING);
	expect(result.in_process);
	expect_equal(result.reason, reason);
	library_write(session.mounted, session.file, buffer,
		      (struct shape){.at = 1, .length = LARGE - 1});
	expect_equal(register_buffer(session.context, buffer, session.mounted), 0);
	expect_error(
		gdsfs_read(session.mounted, buffer->pointer, LARGE, 0, NULL, GDSFS_VIA_MOUNT, NULL),
		-refusal);

	expect_error(
		gdsfs_stream_read(session.mounted, buffer->pointer, LARGE, 9, NULL, 0, &status), 0);
	expect_cuda(cuStreamSynchronize(NULL));
	expect_error(status.error, 0);
	expect_equal(status.bytes, model_read(session.file, buffer, 0, 9, LARGE));
	expect_buffer(buffer);
}

CASE(a_gpu_that_the_worker_cannot_see_is_served_in_process, ON_GPU | BY_NAME | DOUBLE_ONLY)
{
	expect_fallback(GDSFS_REASON_NO_SUCH_GPU, ENODEV);
	expect_equal(claimed_bytes(CLAIM_CONTEXT, worker_pid()), 0);
	for (int ordinal = 0; ordinal < gdsfs_gpu_count(); ordinal++) {
		unsigned int flags;
		int active;

		expect_cuda(cuDevicePrimaryCtxGetState(ordinal, &flags, &active));
		expect_equal(active, ordinal == gpu()->ordinal);
	}
}

CASE(a_gpu_with_no_room_for_the_worker_is_served_in_process, ON_GPU | BY_NAME | DOUBLE_ONLY)
{
	expect_fallback(GDSFS_REASON_NO_CONTEXT, ENOMEM);
}

CASE(a_mount_without_a_driver_is_served_in_process, ON_GPU | BY_NAME)
{
	expect_fallback(GDSFS_REASON_NO_DRIVER, ENODEV);
}

/* The suite has made this process's driver refuse to pin host memory. */
CASE(a_process_that_may_pin_nothing_gets_its_bytes, ON_GPU | BY_NAME | DOUBLE_ONLY)
{
	struct session session = session_of(LARGE);
	struct buffer *buffer = buffer_create(LARGE);
	struct gdsfs_result status;

	library_read_whole(&session, buffer, GDSFS_IN_PROCESS);
	library_write(session.plain, session.file, buffer,
		      (struct shape){.at = 1, .length = LARGE - 1});
	expect(context_counter(session.context, "fallback_no_pinned_memory") > 0);
	queue_late_fill(NULL, buffer, 7);
	if (gdsfs_stream_read(session.plain, buffer->pointer, LARGE, 0, NULL, 0, &status) == 0) {
		expect_cuda(cuStreamSynchronize(NULL));
		expect_equal(status.bytes, model_read(session.file, buffer, 0, 0, LARGE));
	}
	expect_cuda(cuStreamSynchronize(NULL));
	expect_buffer(buffer);
}
