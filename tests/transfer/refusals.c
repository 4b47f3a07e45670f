/* Bad requests: each gets its errno, changes nothing, and leaves the mount serving. */
#include "engine/base/fd.h"
#include "tests/support/cases.h"
#include "tests/support/gpu.h"
#include "tests/support/mount.h"
#include "tests/support/request.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

/* A GPU rounds an allocation up to this. */
#define SIZE (2 * MIB)

struct fixture {
	struct file *file;
	struct buffer *buffer;
	struct gdsfs_transfer good;
};

static struct fixture set_up(void)
{
	struct fixture fixture = {.file = file_create(SIZE + MIB), .buffer = buffer_create(SIZE)};

	fixture.good = transfer_of(fixture.buffer, 0, 0, 4 * KIB);
	return fixture;
}

static void expect_unharmed(const struct fixture *fixture)
{
	expect_buffer(fixture->buffer);
	expect_file(fixture->file);
	expect_serving();
}

static void refuse_both_ways(int fd, struct gdsfs_transfer transfer, int error)
{
	struct gdsfs_transfer copy = transfer;

	expect_error(call(fd, GDSFS_IOC_READ, &transfer), error);
	expect_error(call(fd, GDSFS_IOC_WRITE, &copy), error);
}

/* Makes a good request with one change. */
#define REFUSE(fixture, error, change)                                    \
	do {                                                              \
		struct gdsfs_transfer transfer = (fixture).good;          \
		note("%s", #change);                                      \
		transfer.change; /* NOLINT(bugprone-macro-parentheses) */ \
		refuse_both_ways((fixture).file->fd, transfer, error);    \
	} while (0)

CASE(unknown_flags_kinds_and_reserved_fields_get_einval, ON_BOTH)
{
	struct fixture fixture = set_up();

	for (uint32_t flag = GDSFS_NO_WAIT << 1; flag; flag <<= 1)
		REFUSE(fixture, EINVAL, head.flags = flag);
	REFUSE(fixture, EINVAL, head.flags = GDSFS_ENGINE_DMA | GDSFS_ENGINE_COMPAT);
	REFUSE(fixture, EINVAL, head.buffer.kind = 0);
	REFUSE(fixture, EINVAL, head.buffer.kind = 4);
	REFUSE(fixture, EINVAL, head.buffer.id = 1);
	REFUSE(fixture, EINVAL, head.reserved = 1);
	for (size_t i = 0; i < ARRAY_SIZE(fixture.good.reserved); i++)
		REFUSE(fixture, EINVAL, reserved[i] = UINT64_C(1) << 63);
	for (size_t i = 0; i < ARRAY_SIZE(fixture.good.head.buffer.reserved); i++)
		REFUSE(fixture, EINVAL, head.buffer.reserved[i] = 1);
	if (test_memory == MEMORY_GPU) {
		REFUSE(fixture, EINVAL, head.buffer.fd = 3);
	} else {
		REFUSE(fixture, EINVAL, head.buffer.gpu_uuid[15] = 1);
		REFUSE(fixture, EINVAL, head.buffer.ipc_handle[63] = 1);
	}
	expect_unharmed(&fixture);
}

CASE(an_overflow_gets_eoverflow, ON_BOTH)
{
	struct fixture fixture = set_up();

	REFUSE(fixture, EOVERFLOW, file_offset = INT64_MAX - 4 * KIB + 1);
	REFUSE(fixture, EOVERFLOW, file_offset = UINT64_MAX - 10);
	REFUSE(fixture, EOVERFLOW, length = UINT64_MAX);
	REFUSE(fixture, EOVERFLOW, head.buffer.offset = UINT64_MAX - 10);
	expect_unharmed(&fixture);
}

CASE(a_range_outside_the_buffer_gets_efault, ON_BOTH)
{
	struct fixture fixture = set_up();

	REFUSE(fixture, EFAULT, length = SIZE + 1);
	REFUSE(fixture, EFAULT, length = 4 * GIB + 1);
	REFUSE(fixture, EFAULT, head.buffer.offset = SIZE - 4 * KIB + 1);
	REFUSE(fixture, EFAULT, head.buffer.offset = 4 * GIB);
	fixture.good.file_offset = fixture.file->size - 1;
	REFUSE(fixture, EFAULT, length = SIZE + 1);
	expect_unharmed(&fixture);
}

/* A driver carves small allocations out of one block, and shares the block. */
CASE(a_small_allocation_does_not_open_its_neighbours, ON_GPU)
{
	struct fixture fixture = {.file = file_create(64 * KIB)};
	struct buffer *before = buffer_create(4 * KIB), *after;

	fixture.buffer = buffer_create(4 * KIB);
	after = buffer_create(4 * KIB);
	fixture.good = transfer_of(fixture.buffer, 0, 0, 4 * KIB);
	read_whole(fixture.file, fixture.buffer);
	REFUSE(fixture, EFAULT, length = 8 * KIB);
	expect_buffer(before);
	expect_buffer(after);
}

CASE(an_unknown_id_gets_enoent, ON_HOST)
{
	struct fixture fixture = set_up();

	REFUSE(fixture, ENOENT, head.buffer = registered(12345, 0));
	expect_error(unregister(fixture.file->fd, 12345), ENOENT);
	expect_error(call(fixture.file->fd, GDSFS_IOC_CANCEL, &(struct gdsfs_id){.id = 1}), ENOENT);
	expect_unharmed(&fixture);
}

CASE(the_wrong_open_mode_gets_ebadf, ON_BOTH)
{
	struct fixture fixture = set_up();
	struct gdsfs_batch *batch = scratch_memory(sizeof(*batch));
	int reader = file_open(fixture.file, O_RDONLY), writer = file_open(fixture.file, O_WRONLY);

	*batch = (struct gdsfs_batch){.head = fixture.good.head, .count = 1, .ranges[0].length = 1};
	expect_error(call(writer, GDSFS_IOC_READ, &fixture.good), EBADF);
	expect_error(call(reader, GDSFS_IOC_WRITE, &fixture.good), EBADF);
	expect_error(call(writer, GDSFS_IOC_READ_BATCH, batch), EBADF);
	expect_error(call(reader, GDSFS_IOC_WRITE_BATCH, batch), EBADF);
	expect_error(advise(writer, GDSFS_ADVISE_PIN, 0, 0), -EBADF);
	/* Linux's mode 3 gives a descriptor for ioctls alone. */
	refuse_both_ways(file_open(fixture.file, O_ACCMODE), fixture.good, EBADF);
	expect_unharmed(&fixture);
}

CASE(a_directory_gets_eisdir_and_a_file_enotdir, ON_BOTH)
{
	struct fixture fixture = set_up();
	struct gdsfs_files *files = scratch_memory(sizeof(*files));

	*files = (struct gdsfs_files){.head = fixture.good.head, .count = 1, .names = "name"};
	expect_error(call(mount_root(), GDSFS_IOC_READ, &fixture.good), EISDIR);
	expect_error(call(fixture.file->fd, GDSFS_IOC_READ_FILES, files), ENOTDIR);
	expect_unharmed(&fixture);
}

CASE(too_many_entries_get_e2big, ON_HOST)
{
	struct fixture fixture = set_up();
	struct gdsfs_batch *batch = scratch_memory(sizeof(*batch));
	struct gdsfs_files *files = scratch_memory(sizeof(*files));

	*batch = (struct gdsfs_batch){.head = fixture.good.head, .count = GDSFS_BATCH_MAX + 1};
	*files = (struct gdsfs_files){.head = fixture.good.head, .count = GDSFS_FILES_MAX + 1};
	expect_error(call(fixture.file->fd, GDSFS_IOC_READ_BATCH, batch), E2BIG);
	batch->count = UINT32_MAX;
	expect_error(call(fixture.file->fd, GDSFS_IOC_WRITE_BATCH, batch), E2BIG);
	expect_error(call(mount_root(), GDSFS_IOC_READ_FILES, files), E2BIG);
	expect_unharmed(&fixture);
}

CASE(the_other_requests_check_their_reserved_fields, ON_HOST)
{
	struct fixture fixture = set_up();
	struct gdsfs_register good = {.buffer = fixture.buffer->name, .length = SIZE}, request;
	struct gdsfs_batch *batch = scratch_memory(sizeof(*batch));
	int fd = fixture.file->fd;

	request = good, request.flags = GDSFS_DURABLE;
	expect_error(call(fd, GDSFS_IOC_REGISTER, &request), EINVAL);
	request = good, request.reserved0 = 1;
	expect_error(call(fd, GDSFS_IOC_REGISTER, &request), EINVAL);
	request = good, request.reserved = 1;
	expect_error(call(fd, GDSFS_IOC_REGISTER, &request), EINVAL);
	*batch = (struct gdsfs_batch){.head = fixture.good.head, .reserved0 = 1};
	expect_error(call(fd, GDSFS_IOC_READ_BATCH, batch), EINVAL);
	*batch = (struct gdsfs_batch){.head = fixture.good.head, .reserved[4] = 1};
	expect_error(call(fd, GDSFS_IOC_READ_BATCH, batch), EINVAL);
	expect_error(call(fd, GDSFS_IOC_UNREGISTER, &(struct gdsfs_id){.reserved[2] = 1}), EINVAL);
	expect_error(call(fd, GDSFS_IOC_CANCEL, &(struct gdsfs_id){1, .reserved[0] = 1}), EINVAL);
	expect_error(call(fd, GDSFS_IOC_QUERY, &(struct gdsfs_query){.reserved[6] = 1}), EINVAL);
	expect_error(call(fd, GDSFS_IOC_REPORT, &(struct gdsfs_report){.reserved[1] = 1}), EINVAL);
	expect_error(call(fd, GDSFS_IOC_ADVISE, &(struct gdsfs_advise){.advice = 0}), EINVAL);
	expect_error(call(fd, GDSFS_IOC_ADVISE, &(struct gdsfs_advise){.advice = 6}), EINVAL);
	expect_error(call(fd, GDSFS_IOC_ADVISE, &(struct gdsfs_advise){.advice = 1, .flags = 1}),
		     EINVAL);
	expect_error(advise(fd, GDSFS_ADVISE_PIN, INT64_MAX, 1), -EOVERFLOW);
	expect_equal(counter("registered_buffers"), 0);
}

CASE(an_unknown_request_or_size_gets_enotty, ON_HOST)
{
	struct fixture fixture = set_up();
	uint32_t half_the_size = GDSFS_IOC_READ - (sizeof(fixture.good) / 2 << 16);

	expect_error(call(fixture.file->fd, GDSFS_IOC_READ + 0x70, &fixture.good), ENOTTY);
	expect_error(call(fixture.file->fd, half_the_size, &fixture.good), ENOTTY);
	expect_unharmed(&fixture);
}

static int memfd_sealed(int seals)
{
	int fd = scratch_fd(memfd_create("sealed", MFD_CLOEXEC | MFD_ALLOW_SEALING));

	expect_success(ftruncate(fd, SIZE));
	expect_success(fcntl(fd, F_ADD_SEALS, seals));
	return fd;
}

CASE(what_is_not_a_sealed_memfd_gets_ebadfd, ON_HOST)
{
	struct fixture fixture = set_up();
	int pipe_ends[2];

	expect_success(pipe(pipe_ends));
	REFUSE(fixture, EBADFD, head.buffer.fd = memfd_sealed(F_SEAL_GROW));
	REFUSE(fixture, EBADFD, head.buffer.fd = scratch_fd(pipe_ends[0]));
	REFUSE(fixture, EBADFD, head.buffer.fd = scratch_fd(pipe_ends[1]));
	REFUSE(fixture, EBADFD, head.buffer.fd = fixture.file->backing_fd);
	REFUSE(fixture, EBADFD, head.buffer.fd = fixture.file->fd);
	REFUSE(fixture, EBADFD, head.buffer.fd = mount_root());
	REFUSE(fixture, EBADFD, head.buffer.fd = 999);
	REFUSE(fixture, EBADFD, head.buffer.fd = -1);
	expect_unharmed(&fixture);
}

CASE(a_memfd_that_cannot_be_written_is_only_a_source, ON_HOST)
{
	struct fixture fixture = set_up();
	int sources[] = {memfd_sealed(F_SEAL_SHRINK | F_SEAL_WRITE),
			 scratch_fd(fd_reopen(fixture.buffer->name.fd, O_RDONLY))};

	for (size_t i = 0; i < ARRAY_SIZE(sources); i++) {
		fixture.good.head.buffer.fd = sources[i];
		expect_error(call(fixture.file->fd, GDSFS_IOC_READ, &fixture.good), EBADFD);
		expect_error(call(fixture.file->fd, GDSFS_IOC_WRITE, &fixture.good), 0);
		expect_equal(fixture.good.head.result.bytes, fixture.good.length);
	}
	model_write(fixture.file, fixture.buffer, 0, 0, fixture.good.length);
	expect_unharmed(&fixture);
}

CASE(a_freed_or_made_up_handle_gets_estale, ON_GPU)
{
	struct fixture fixture = set_up();
	struct buffer *freed = buffer_create(SIZE);
	struct gdsfs_buffer blank = fixture.buffer->name;

	memset(blank.ipc_handle, 0, sizeof(blank.ipc_handle));
	read_whole(fixture.file, freed);
	buffer_free(freed);
	REFUSE(fixture, ESTALE, head.buffer = freed->name);
	REFUSE(fixture, ESTALE, head.buffer = blank);
	expect_unharmed(&fixture);
}

CASE(an_unknown_gpu_gets_enodev, ON_GPU)
{
	struct fixture fixture = set_up();

	REFUSE(fixture, ENODEV, head.buffer.gpu_uuid[5] ^= 0x55);
	expect_unharmed(&fixture);
}

CASE(refusals_are_counted_as_errors_and_not_as_transfers, ON_HOST)
{
	struct fixture fixture = set_up();
	uint64_t errors = counter("errors"), bytes = counter("read_bytes");

	REFUSE(fixture, EFAULT, length = SIZE + 1);
	expect_equal(counter("errors") - errors, 2);
	expect_equal(counter("read_bytes"), bytes);
}

CASE(a_read_only_mount_reads_and_refuses_writes, ON_BOTH | BY_NAME)
{
	struct fixture fixture = set_up();
	struct gdsfs_query query = {0};

	expect_error(call(fixture.file->fd, GDSFS_IOC_QUERY, &query), 0);
	expect_equal(query.features & GDSFS_FEATURE_WRITE, 0);
	expect_error(call(fixture.file->fd, GDSFS_IOC_WRITE, &fixture.good), EROFS);
	expect_unharmed(&fixture);
}
