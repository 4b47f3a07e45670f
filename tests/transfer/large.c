/* Single calls past 2 GiB and 4 GiB, on sparse files with an island of data every so often. */
#include "tests/support/cases.h"
#include "tests/support/request.h"

#include <string.h>
#include <sys/stat.h>

#define ISLAND (64 * KIB)
#define SPACING (128 * MIB)
#define SEED 7

/* Islands straddle each multiple of SPACING, and so each power of two that a count could wrap at.
 */
static void island(uint64_t index, uint64_t size, uint64_t *start, uint64_t *length)
{
	*start = index ? index * SPACING - ISLAND / 2 : 0;
	*length = min_u64(ISLAND, size - *start);
}

/* Guard bytes lie under each island, in the hole after it, and past the end. */
static void read_sparse_file(uint64_t size)
{
	struct file *file = file_create(0);
	struct buffer *buffer = buffer_bare(test_memory, size + 1);
	struct gdsfs_transfer transfer = transfer_of(buffer, 0, 0, size + 1);
	char *expected = scratch_memory(2 * ISLAND), *actual = scratch_memory(2 * ISLAND);
	uint64_t start, length;

	memset(actual, 'g', 2 * ISLAND);
	for (uint64_t i = 0; i <= size / SPACING; i++) {
		island(i, size, &start, &length);
		pattern_fill(expected, length, SEED, start);
		expect_equal(pwrite(file->backing_fd, expected, length, (off_t)start), length);
		buffer_store(buffer, start, actual, min_u64(2 * ISLAND, size + 1 - start));
	}
	expect_error(call(file->fd, GDSFS_IOC_READ, &transfer), 0);
	expect_error(transfer.head.result.error, 0);
	expect_equal(transfer.head.result.bytes, size);
	for (uint64_t i = 0; i <= size / SPACING; i++) {
		island(i, size, &start, &length);
		memset(expected, length < ISLAND ? 'g' : 0, 2 * ISLAND);
		pattern_fill(expected, length, SEED, start);
		length = min_u64(2 * ISLAND, size + 1 - start);
		buffer_load(buffer, start, actual, length);
		expect_same_bytes(actual, expected, length);
	}
}

CASE(one_call_reads_2_gib_and_a_byte, ON_BOTH | BY_NAME)
{
	read_sparse_file(2 * GIB + 1);
}

CASE(one_call_reads_4_gib_and_a_byte, ON_BOTH | BY_NAME)
{
	read_sparse_file(4 * GIB + 1);
}

CASE(one_call_writes_4_gib_and_a_byte, ON_BOTH | BY_NAME)
{
	uint64_t size = 4 * GIB + 1, start, length;
	struct file *file = file_create(0);
	struct buffer *buffer = buffer_bare(test_memory, size);
	struct gdsfs_transfer transfer = transfer_of(buffer, 0, 0, size);
	char *expected = scratch_memory(ISLAND), *actual = scratch_memory(ISLAND);
	struct stat st;

	for (uint64_t i = 0; i <= size / SPACING; i++) {
		island(i, size, &start, &length);
		pattern_fill(expected, length, SEED, start);
		buffer_store(buffer, start, expected, length);
	}
	expect_error(call(file->fd, GDSFS_IOC_WRITE, &transfer), 0);
	expect_error(transfer.head.result.error, 0);
	expect_equal(transfer.head.result.bytes, size);
	expect_success(fstat(file->fd, &st));
	expect_equal(st.st_size, size);
	for (uint64_t i = 0; i <= size / SPACING; i++) {
		island(i, size, &start, &length);
		pattern_fill(expected, length, SEED, start);
		expect_equal(pread(file->backing_fd, actual, length, (off_t)start), length);
		expect_same_bytes(actual, expected, length);
	}
}

CASE(a_range_past_4_gib_of_a_buffer_is_reached, ON_BOTH)
{
	struct file *file = file_create(MIB);
	struct buffer *buffer = buffer_bare(test_memory, 4 * GIB + 2 * MIB);
	struct gdsfs_transfer transfer = transfer_of(buffer, 4 * GIB + 1, 0, MIB);
	char *actual = scratch_memory(MIB);

	expect_error(call(file->fd, GDSFS_IOC_READ, &transfer), 0);
	expect_equal(transfer.head.result.bytes, MIB);
	buffer_load(buffer, 4 * GIB + 1, actual, MIB);
	expect_same_bytes(actual, file->model, MIB);
}
