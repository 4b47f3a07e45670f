/* Writes of one range: rules 1, 2 and 4 of a transfer. */
#include "tests/support/cases.h"
#include "tests/support/mount.h"
#include "tests/support/request.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <sys/xattr.h>

static struct gdsfs_result write_with(int fd, const struct buffer *buffer, uint64_t offset,
				      uint32_t flags)
{
	struct gdsfs_transfer transfer = transfer_of(buffer, 0, offset, buffer->size);

	transfer.head.flags = flags;
	expect_error(call(fd, GDSFS_IOC_WRITE, &transfer), 0);
	return transfer.head.result;
}

CASE(a_new_file_gets_its_exact_size, ON_BOTH)
{
	static const uint64_t sizes[] = {0, 1, 511, 4097, 28824000};
	struct buffer *buffer = buffer_create(28824000);

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct file *file = file_create(0);

		checked_write(file->fd, file, buffer, 0, 0, sizes[i]);
	}
	expect_buffer(buffer);
}

CASE(any_range_is_written_from_any_place_and_nothing_else, ON_BOTH)
{
	static const uint64_t lengths[] = {1,	     512,	    4095, 4096,		 8191,
					   64 * KIB, 256 * KIB + 1, MIB,  2 * MIB + 4097};
	static const uint64_t offsets[] = {0, 1, 520, 4096, 300 * KIB - 1};
	struct file *file = file_create(2 * MIB + 77);
	struct buffer *buffer = buffer_create(3 * MIB);

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		for (size_t j = 0; j < 3; j++) {
			if (j == 2)
				file_evict(file, 0);
			checked_write(file->fd, file, buffer, (i * 3 + j) * 2048 + j % 2,
				      offsets[(i + j) % ARRAY_SIZE(offsets)], lengths[i]);
		}
	}
}

CASE(the_aligned_middle_of_a_large_write_goes_directly, ON_BOTH)
{
	struct file *file = file_create(4 * KIB);
	uint64_t bytes = counter("write_bytes"), requests = counter("write_requests");
	struct gdsfs_result result;

	skip_unless(file_evict(file, 0), "the filesystem keeps its files in memory");
	result = checked_write(file->fd, file, buffer_create(4 * MIB), 0, 100, 4 * MIB);
	expect(result.routes & (ROUTE(DIRECT) | ROUTE(DMA)));
	expect_equal(counter("write_bytes") - bytes, 4 * MIB);
	expect_equal(counter("write_requests") - requests, 1);
}

CASE(a_write_past_the_end_leaves_a_hole, ON_BOTH)
{
	struct file *file = file_create(100);
	struct buffer *buffer = buffer_create(MIB);
	struct stat st;

	checked_write(file->fd, file, buffer, 0, MIB + 3, MIB);
	checked_write(file->fd, file, buffer, 0, 9 * MIB, 0);
	expect_equal(write_with(file->fd, buffer, 5 * GIB + 1, 0).bytes, MIB);
	expect_success(fstat(file->fd, &st));
	expect_equal(st.st_size, 5 * GIB + 1 + MIB);
	expect(st.st_blocks * 512 < (off_t)(16 * MIB));
	expect_equal(pread(file->backing_fd, file->model, MIB, 5 * GIB + 1), MIB);
	expect_same_bytes(file->model, buffer->model, MIB);
}

CASE(read_stat_and_mmap_on_the_mount_see_a_write, ON_BOTH)
{
	struct file *file = file_create(MIB);
	int reader = file_open(file, O_RDONLY);
	char *before = mmap(NULL, MIB, PROT_READ, MAP_SHARED, reader, 0), *after;
	struct stat old, new;

	expect(before != MAP_FAILED);
	expect_same_bytes(before, file->model, MIB);
	expect_success(futimens(file->fd, (struct timespec[]){{1, 0}, {1, 0}}));
	expect_success(stat(file->path, &old));
	checked_write(file->fd, file, buffer_create(MIB), 0, 1001, MIB);
	expect_success(stat(file->path, &new));
	expect_equal(new.st_size, file->size);
	expect(new.st_mtime > old.st_mtime);
	expect_file_through(file, reader);
	after = mmap(NULL, file->size, PROT_READ, MAP_SHARED, reader, 0);
	expect_same_bytes(after, file->model, file->size);
	expect_same_bytes(before, file->model, MIB);
	munmap(before, MIB);
	munmap(after, file->size);
}

/* Each of these takes the kernel's idea of the size, where stat and read would ask anew. */
CASE(a_longer_file_is_seen_without_a_stat, ON_HOST)
{
	struct file *file = file_create(100);
	struct buffer *buffer = buffer_create(64 * KIB);
	int sink = scratch_fd(memfd_create("sink", MFD_CLOEXEC));
	char *mapping;

	checked_write(file->fd, file, buffer, 0, file->size, buffer->size);
	mapping = mmap(NULL, file->size, PROT_READ, MAP_SHARED, file->fd, 0);
	expect_equal(write(sink, mapping, file->size), file->size); /* a load would get SIGBUS */
	expect_same_bytes(mapping, file->model, file->size);
	munmap(mapping, file->size);

	checked_write(file->fd, file, buffer, 0, file->size, buffer->size);
	expect_equal(pwritev2(file->fd, &(struct iovec){buffer->model, 10}, 1, 0, RWF_APPEND), 10);
	model_write(file, buffer, 0, file->size, 10);
	expect_file(file);
}

CASE(earlier_stores_to_a_mapping_neither_undo_a_write_nor_get_lost, ON_BOTH)
{
	struct file *file = file_create(2 * MIB);
	struct buffer *buffer = buffer_create(MIB);
	char *mapping = mmap(NULL, 2 * MIB, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, 0);

	expect(mapping != MAP_FAILED);
	pattern_fill(file->model, 2 * MIB, fresh_seed(), 0);
	memcpy(mapping, file->model, 2 * MIB);
	expect_equal(write_with(file->fd, buffer, 1001, 0).bytes, MIB);
	model_write(file, buffer, 0, 1001, MIB);
	expect_success(msync(mapping, 2 * MIB, MS_SYNC));
	expect_same_bytes(mapping, file->model, 2 * MIB);
	munmap(mapping, 2 * MIB);
	expect_file(file);
}

static void append(struct file *file, int fd, uint64_t length, uint32_t flags)
{
	struct buffer *buffer = buffer_create(length);

	expect_equal(write_with(fd, buffer, 3, flags).bytes, length);
	model_write(file, buffer, 0, file->size, length);
	expect_file(file);
	expect_file_through(file, file->fd);
}

CASE(an_append_ignores_its_offset_and_keeps_its_order, ON_BOTH)
{
	struct file *file = file_create(1001);
	int appender = file_open(file, O_WRONLY | O_APPEND);

	append(file, appender, 10, 0);
	append(file, appender, 9 * MIB + 1, 0);
	file_scramble(file, file->backing_fd, file->size, 77);
	append(file, file->fd, 5000, GDSFS_APPEND);
}

static void append_records(void *file, unsigned int index)
{
	struct buffer *record = buffer_create(1000);

	memset(record->model, 'a' + (int)index, record->size);
	buffer_store(record, 0, record->model, record->size);
	for (int i = 0; i < 10; i++)
		expect_equal(write_with(((struct file *)file)->fd, record, 0, GDSFS_APPEND).bytes,
			     record->size);
}

CASE(concurrent_small_appends_are_atomic, ON_BOTH)
{
	struct file *file = file_create(0);
	unsigned int records[4] = {0};
	char record[1000];

	in_threads(ARRAY_SIZE(records), append_records, file);
	while (read(file->backing_fd, record, sizeof(record)) == sizeof(record)) {
		expect_same_bytes(record, record + 1, sizeof(record) - 1);
		expect(record[0] >= 'a' && record[0] <= 'd');
		records[record[0] - 'a']++;
	}
	for (size_t i = 0; i < ARRAY_SIZE(records); i++)
		expect_equal(records[i], 10);
}

#define STRIDE (MIB + 1001)

struct writers {
	struct file *file;
	struct buffer *buffer;
};

/* Even threads transfer and odd ones call pwrite, and each shares a block with the next. */
static void write_own_stretch(void *argument, unsigned int index)
{
	const struct writers *shared = argument;
	uint64_t offset = index * STRIDE;

	for (uint64_t at = 0; at < 3; at++) {
		struct gdsfs_transfer transfer = transfer_of(shared->buffer, at, offset, STRIDE);

		model_write(shared->file, shared->buffer, at, offset, STRIDE);
		if (index % 2) {
			expect_equal(pwrite(shared->file->fd, shared->buffer->model + at, STRIDE,
					    (off_t)offset),
				     STRIDE);
			continue;
		}
		expect_error(call(shared->file->fd, GDSFS_IOC_WRITE, &transfer), 0);
		expect_equal(transfer.head.result.bytes, STRIDE);
	}
}

CASE(concurrent_writers_of_neighbouring_bytes_lose_nothing, ON_BOTH)
{
	struct writers shared = {file_create(0), buffer_create(STRIDE + 3)};

	file_set_size(shared.file, 5 * STRIDE);
	in_threads(5, write_own_stretch, &shared);
	expect_file(shared.file);
	expect_file_through(shared.file, shared.file->fd);
}

/* On faultfs, which marks the files that it is asked to sync. */
static bool write_is_synced(int flags, uint32_t request_flags)
{
	struct file *file = file_create(0);
	struct buffer *buffer = buffer_create(MIB + 1);

	expect_equal(write_with(file_open(file, O_WRONLY | flags), buffer, 1, request_flags).bytes,
		     buffer->size);
	model_write(file, buffer, 0, 1, buffer->size);
	expect_file(file);
	return fgetxattr(file->backing_fd, "user.synced", NULL, 0) > 0;
}

CASE(only_durable_and_synchronous_writes_are_synced, ON_BOTH | BY_NAME)
{
	expect(!write_is_synced(0, 0));
	expect(write_is_synced(0, GDSFS_DURABLE));
	expect(write_is_synced(O_SYNC, 0));
	expect(write_is_synced(O_DSYNC, 0));
}

/* As an ordinary user. */
CASE(a_write_clears_the_setuid_bits, ON_BOTH | BY_NAME)
{
	struct file *file = file_create(100);
	struct stat st;

	for (uint64_t length = 10; length < 4 * MIB; length *= 200000) {
		expect_success(fchmod(file->fd, 06755));
		checked_write(file->fd, file, buffer_create(length), 0, 0, length);
		expect_success(fstat(file->backing_fd, &st));
		expect_equal(st.st_mode & 07777, 0755);
		expect_success(fstat(file->fd, &st));
		expect_equal(st.st_mode & 07777, 0755);
	}
}

/* The backing directory has room for 12 MiB, and `error` is what it says beyond that. */
static void write_with_1_mib_free(int error)
{
	struct file *file = file_create(0), *filler = file_create(0);
	struct buffer *buffer = buffer_create(8 * MIB);
	struct gdsfs_result result;
	off_t filled = 0;
	struct stat st;

	while (fallocate(filler->backing_fd, 0, filled, 256 * KIB) == 0)
		filled += 256 * KIB;
	expect_error(errno, error);
	expect_success(ftruncate(filler->backing_fd, filled - (off_t)MIB));
	expect_success(syncfs(filler->backing_fd));

	result = write_with(file->fd, buffer, 0, 0);
	expect_error(result.error, error);
	expect(result.bytes < 2 * MIB);
	expect_success(fstat(file->fd, &st));
	expect((uint64_t)st.st_size >= result.bytes);
	file_set_size(file, result.bytes);
	expect_equal(pread(file->backing_fd, file->model, result.bytes, 0), result.bytes);
	expect_same_bytes(file->model, buffer->model, result.bytes);

	expect_success(ftruncate(filler->backing_fd, 0));
	expect_success(syncfs(filler->backing_fd));
	checked_write(file->fd, file, buffer, 0, 0, buffer->size);
	expect_success(ftruncate(file->backing_fd, 0));
}

CASE(a_full_disk_gets_enospc_with_a_true_count, ON_BOTH | BY_NAME)
{
	write_with_1_mib_free(ENOSPC);
}

CASE(a_full_quota_gets_edquot_with_a_true_count, ON_BOTH | BY_NAME)
{
	write_with_1_mib_free(EDQUOT);
}
