/* Reads of one range: rules 1, 2, 4 and 5 of a transfer. */
#include "tests/support/cases.h"
#include "tests/support/mount.h"
#include "tests/support/request.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define GUARD (8 * KIB)

static void read_many_shapes(bool cached)
{
	static const uint64_t lengths[] = {
		1,    511,	 512,	       4095,	      4096,
		4097, 24 * KIB,	 24 * KIB + 1, 256 * KIB - 1, 256 * KIB + 1,
		MIB,  MIB + 100, 4 * MIB + 5};
	static const uint64_t offsets[] = {0, 1, 520, 4096, MIB - 1};
	static const uint64_t places[] = {0, 1, 4096, 4099};
	struct file *file = file_create(5 * MIB + 77);

	for (size_t i = 0; i < ARRAY_SIZE(lengths); i++) {
		struct buffer *buffer = buffer_create(lengths[i] + GUARD);

		for (size_t j = 0; j < (lengths[i] > MIB ? 2 : ARRAY_SIZE(offsets)); j++) {
			if (!cached)
				file_evict(file, 0);
			checked_read(file->fd, file, buffer, places[(i + j) % ARRAY_SIZE(places)],
				     offsets[(i + j) % ARRAY_SIZE(offsets)], lengths[i]);
		}
		buffer_free(buffer);
	}
}

CASE(any_cached_range_reaches_any_place_in_a_buffer, ON_BOTH)
{
	read_many_shapes(true);
}

CASE(any_uncached_range_reaches_any_place_in_a_buffer, ON_BOTH)
{
	read_many_shapes(false);
}

CASE(a_read_past_the_end_leaves_the_rest_of_the_buffer_alone, ON_BOTH)
{
	struct file *file = file_create(MIB + 13);
	struct buffer *buffer = buffer_create(2 * MIB);

	checked_read(file->fd, file, buffer, 3, 0, 2 * MIB - 3);
	checked_read(file->fd, file, buffer, 0, file->size - 1, MIB);
	file_evict(file, 0);
	buffer_scramble(buffer, 0, buffer->size);
	checked_read(file->fd, file, buffer, 0, 0, 2 * MIB);
}

CASE(a_read_at_the_end_or_of_nothing_moves_nothing, ON_BOTH)
{
	struct file *file = file_create(5000), *empty = file_create(0);
	struct buffer *buffer = buffer_create(MIB);

	checked_read(file->fd, file, buffer, 0, file->size, MIB);
	checked_read(file->fd, file, buffer, 0, INT64_MAX - MIB, MIB);
	checked_read(file->fd, file, buffer, 0, 10, 0);
	checked_read(file->fd, file, buffer, MIB, 10, 0);
	expect_equal(checked_read(empty->fd, empty, buffer, 0, 0, MIB).routes, 0);
}

CASE(holes_read_as_zeros, ON_BOTH)
{
	struct file *file = file_create(1000);
	struct buffer *buffer = buffer_create(2 * MIB);

	file_scramble(file, file->backing_fd, MIB + 1, 1000);
	file_evict(file, 0);
	read_whole(file, buffer);
}

CASE(a_read_at_5_gib_gets_that_offset, ON_BOTH)
{
	struct file *file = file_create(4 * KIB);
	struct buffer *buffer = buffer_create(3 * file->size);
	struct gdsfs_transfer transfer = transfer_of(buffer, 1, 5 * GIB, 2 * file->size);

	expect_equal(pwrite(file->backing_fd, file->model, file->size, 5 * GIB), file->size);
	expect_equal(pwrite(file->backing_fd, "other", 5, 0), 5);
	expect_error(call(file->fd, GDSFS_IOC_READ, &transfer), 0);
	expect_equal(transfer.head.result.bytes, model_read(file, buffer, 1, 0, file->size));
	expect_buffer(buffer);
}

CASE(a_read_sees_writes_through_the_mount_and_behind_it, ON_BOTH)
{
	struct file *file = file_create(MIB);
	struct buffer *buffer = buffer_create(2 * MIB);
	int direct = open(file->backing_path, O_WRONLY | O_DIRECT);

	read_whole(file, buffer);
	file_scramble(file, file->fd, 1000, 70000);
	read_whole(file, buffer);
	file_scramble(file, file->backing_fd, MIB - 5, 300000);
	read_whole(file, buffer);
	if (direct >= 0)
		file_scramble(file, scratch_fd(direct), 64 * KIB, 128 * KIB);
	read_whole(file, buffer);
	expect_success(ftruncate(file->backing_fd, 12345));
	file_set_size(file, 12345);
	read_whole(file, buffer);
}

CASE(a_read_sees_stores_to_a_shared_mapping, ON_BOTH)
{
	struct file *file = file_create(MIB);
	struct buffer *buffer = buffer_create(MIB);
	char *mapping = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED, file->fd, 0);
	int other = file_open(file, O_RDONLY);

	expect(mapping != MAP_FAILED);
	for (uint64_t at = 7; at < MIB; at += 300 * KIB) {
		pattern_fill(file->model + at, 5000, fresh_seed(), 0);
		memcpy(mapping + at, file->model + at, 5000);
		checked_read(other, file, buffer, 0, 0, MIB);
	}
	munmap(mapping, MIB);
}

CASE(any_readable_descriptor_serves_and_keeps_its_position, ON_BOTH)
{
	static const int flags[] = {O_RDONLY, O_RDONLY | O_DIRECT, O_RDWR | O_APPEND,
				    O_RDONLY | O_NONBLOCK, O_RDWR | O_SYNC};
	struct file *file = file_create(300 * KIB);
	struct buffer *buffer = buffer_create(file->size);

	for (size_t i = 0; i < ARRAY_SIZE(flags); i++) {
		int fd = file_open(file, flags[i]);

		expect_equal(lseek(fd, 512, SEEK_SET), 512);
		checked_read(fd, file, buffer, 3, i + 1, file->size - 3);
		expect_equal(lseek(fd, 0, SEEK_CUR), 512);
	}
}

CASE(an_open_file_is_read_after_its_name_and_mode_have_gone, ON_BOTH)
{
	struct file *file = file_create(MIB), *other = file_create(MIB);
	struct buffer *buffer = buffer_create(MIB);

	expect_success(fchmod(file->backing_fd, 0));
	expect_success(rename(other->backing_path, file->backing_path));
	file_evict(file, 0);
	read_whole(file, buffer);
}

struct neighbours {
	struct file *file;
	struct buffer *buffer;
	uint64_t stride;
};

/* Each thread owns one stretch, and would undo its neighbour's if it restored a guard byte. */
static void read_own_stretch(void *argument, unsigned int index)
{
	const struct neighbours *shared = argument;
	uint64_t at = index * shared->stride;
	char *actual = scratch_memory(shared->stride);

	for (uint64_t offset = index; offset < 8000; offset += 1001) {
		struct gdsfs_transfer transfer =
			transfer_of(shared->buffer, at, offset, shared->stride);

		expect_error(call(shared->file->fd, GDSFS_IOC_READ, &transfer), 0);
		expect_equal(transfer.head.result.bytes,
			     model_read(shared->file, shared->buffer, at, offset, shared->stride));
		buffer_load(shared->buffer, at, actual, shared->stride);
		expect_same_bytes(actual, shared->buffer->model + at, shared->stride);
		posix_fadvise(shared->file->backing_fd, 0, 0, POSIX_FADV_DONTNEED);
	}
}

CASE(concurrent_reads_leave_their_neighbours_alone, ON_BOTH)
{
	struct neighbours shared = {.file = file_create(400 * KIB), .stride = 300 * KIB + 7};

	shared.buffer = buffer_create(6 * shared.stride);
	file_evict(shared.file, 0);
	in_threads(6, read_own_stretch, &shared);
	expect_buffer(shared.buffer);
}

CASE(a_result_is_filled_in_whatever_it_held, ON_BOTH)
{
	struct file *file = file_create(MIB);
	struct gdsfs_transfer transfer = transfer_of(buffer_create(MIB), 0, 0, MIB);
	const struct gdsfs_result *result = &transfer.head.result;
	uint64_t took = now_ns();

	memset(&transfer.head.result, 0xff, offsetof(struct gdsfs_result, reserved));
	expect_error(call(file->fd, GDSFS_IOC_READ, &transfer), 0);
	took = now_ns() - took;
	expect_equal(result->bytes, MIB);
	expect_error(result->error, 0);
	expect_equal(result->in_process, 0);
	expect(result->queued_ns < took);
	expect(result->storage_ns > 0 && result->storage_ns < took);
	expect(result->copy_ns < took);
	expect(result->copy_ns > 0 || test_memory == MEMORY_MEMFD);
	expect_equal(transfer.length, MIB);
}

static void read_repeatedly(void *argument, unsigned int index)
{
	const struct neighbours *shared = argument;

	for (int i = 0; i < 25; i++) {
		struct gdsfs_transfer transfer = transfer_of(shared->buffer, index * KIB, 0, 1000);

		expect_error(call(shared->file->fd, GDSFS_IOC_READ, &transfer), 0);
	}
}

CASE(counters_are_exact_under_concurrency, ON_BOTH)
{
	struct neighbours shared = {.file = file_create(KIB), .buffer = buffer_create(8 * KIB)};
	uint64_t requests = counter("read_requests"), bytes = counter("read_bytes");

	in_threads(8, read_repeatedly, &shared);
	expect_equal(counter("read_requests") - requests, 8 * 25);
	expect_equal(counter("read_bytes") - bytes, 8 * 25 * 1000);
	expect_equal(counter("requests_in_flight"), 0);
}

CASE(a_query_names_the_mount_and_its_features, ON_HOST)
{
	struct gdsfs_query of_file = {0}, of_root = {0};
	struct stat namespace;

	expect_error(call(file_create(0)->fd, GDSFS_IOC_QUERY, &of_file), 0);
	expect_error(call(mount_root(), GDSFS_IOC_QUERY, &of_root), 0);
	expect_equal(of_file.magic, GDSFS_MAGIC);
	expect_equal(of_file.abi_version, GDSFS_ABI_VERSION);
	expect_equal(of_file.features & 0xff, 0xff);
	expect_equal(of_file.engine, GDSFS_ENGINE_AUTO);
	expect(of_file.mount_id && of_file.mount_id == of_root.mount_id);
	expect(strcmp(of_file.version, GDSFS_VERSION) == 0);
	expect_success(stat("/proc/self/ns/pid", &namespace));
	expect_equal(of_file.pid_namespace, namespace.st_ino);
}
