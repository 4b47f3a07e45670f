/* Makes raw ioctl requests for the tests. */
#include "tests/support/request.h"

#include "tests/support/gpu.h"

#include <inttypes.h>
#include <string.h>
#include <sys/ioctl.h>

/* Longer than the slowest piece that any suite makes a transfer wait for. */
#define QUIET_US 60000
#define PAUSE_US 30000

int call(int fd, unsigned int command, void *argument)
{
	return ioctl(fd, command, argument) < 0 ? errno : 0;
}

struct gdsfs_transfer transfer_of(const struct buffer *buffer, uint64_t at, uint64_t offset,
				  uint64_t length)
{
	struct gdsfs_transfer transfer = {
		.head.buffer = buffer->name, .file_offset = offset, .length = length};

	transfer.head.buffer.offset = at;
	return transfer;
}

struct gdsfs_buffer registered(uint64_t id, uint64_t at)
{
	return (struct gdsfs_buffer){.kind = GDSFS_BUFFER_REGISTERED, .id = id, .offset = at};
}

uint64_t register_range(int fd, const struct buffer *buffer, uint64_t at, uint64_t length)
{
	struct gdsfs_register request = {.buffer = buffer->name, .length = length};

	request.buffer.offset = at;
	expect_error(call(fd, GDSFS_IOC_REGISTER, &request), 0);
	return request.id;
}

int unregister(int fd, uint64_t id)
{
	return call(fd, GDSFS_IOC_UNREGISTER, &(struct gdsfs_id){.id = id});
}

int64_t advise(int fd, uint32_t advice, uint64_t offset, uint64_t length)
{
	struct gdsfs_advise request = {.advice = advice, .offset = offset, .length = length};
	int error;

	if (advice == GDSFS_ADVISE_PIN_GPU)
		memcpy(request.gpu_uuid, gpu()->uuid, sizeof(request.gpu_uuid));
	error = call(fd, GDSFS_IOC_ADVISE, &request);
	return error ? -error : (int64_t)request.bytes;
}

static struct gdsfs_result succeed(int fd, unsigned int command, struct gdsfs_transfer transfer)
{
	note("%s of %" PRIu64 " bytes, file offset %" PRIu64 ", buffer offset %" PRIu64,
	     command == GDSFS_IOC_READ ? "a read" : "a write", transfer.length,
	     transfer.file_offset, transfer.head.buffer.offset);
	expect_error(call(fd, command, &transfer), 0);
	expect_error(transfer.head.result.error, 0);
	return transfer.head.result;
}

struct gdsfs_result checked_read(int fd, const struct file *file, struct buffer *buffer,
				 uint64_t at, uint64_t offset, uint64_t length)
{
	struct gdsfs_result result =
		succeed(fd, GDSFS_IOC_READ, transfer_of(buffer, at, offset, length));

	expect_equal(result.bytes, model_read(file, buffer, at, offset, length));
	expect_buffer(buffer);
	return result;
}

struct gdsfs_result checked_write(int fd, struct file *file, const struct buffer *buffer,
				  uint64_t at, uint64_t offset, uint64_t length)
{
	struct gdsfs_result result =
		succeed(fd, GDSFS_IOC_WRITE, transfer_of(buffer, at, offset, length));

	expect_equal(result.bytes, length);
	model_write(file, buffer, at, offset, length);
	expect_file(file);
	return result;
}

struct gdsfs_result read_whole(const struct file *file, struct buffer *buffer)
{
	buffer_scramble(buffer, 0, buffer->size);
	return checked_read(file->fd, file, buffer, 0, 0, buffer->size);
}

bool is_pinned(struct gdsfs_result result)
{
	if (result.routes != ROUTE(PINNED))
		usleep(PAUSE_US);
	return result.routes == ROUTE(PINNED);
}

void read_until_pinned(const struct file *file, struct buffer *buffer)
{
	expect_soon(is_pinned(read_whole(file, buffer)));
}

void expect_serving(void)
{
	struct file *file = file_create(100 * KIB);

	checked_read(file->fd, file, buffer_create(file->size), 0, 0, file->size);
}

void expect_stopped_at(const struct file *file, struct buffer *buffer, uint64_t bytes)
{
	expect(bytes <= buffer->size);
	buffer_adopt(buffer, 0, buffer->size);
	expect_same_bytes(buffer->model, file->model, bytes);
	buffer_scramble(buffer, 0, buffer->size);
	usleep(QUIET_US);
	expect_buffer(buffer);
}

static void *run_job(void *argument)
{
	struct job *job = argument;

	job->error = call(job->fd, job->command, &job->transfer);
	job->done = true;
	return NULL;
}

struct job *job_start(int fd, unsigned int command, struct gdsfs_transfer transfer)
{
	struct job *job = scratch_memory(sizeof(*job));

	*job = (struct job){.fd = fd, .command = command, .transfer = transfer};
	expect_error(pthread_create(&job->thread, NULL, run_job, job), 0);
	return job;
}

int job_finish(struct job *job)
{
	expect_error(pthread_join(job->thread, NULL), 0);
	return job->error;
}
