/* Many ranges of one file in one request. */
#include "tests/support/cases.h"
#include "tests/support/mount.h"
#include "tests/support/request.h"

#include <fcntl.h>

static struct gdsfs_batch *batch_for(const struct buffer *buffer, uint64_t at)
{
	struct gdsfs_batch *batch = scratch_memory(sizeof(*batch));

	batch->head.buffer = buffer->name;
	batch->head.buffer.offset = at;
	return batch;
}

/* The fields that come back start as junk. */
static void add(struct gdsfs_batch *batch, uint64_t at, uint64_t offset, uint64_t length)
{
	expect(batch->count < GDSFS_BATCH_MAX);
	batch->ranges[batch->count++] = (struct gdsfs_range){.file_offset = offset,
							     .buffer_offset = at,
							     .length = length,
							     .bytes = 7,
							     .error = 7};
}

static void read_batch(const struct file *file, struct buffer *buffer, struct gdsfs_batch *batch)
{
	uint64_t total = 0;

	expect_error(call(file->fd, GDSFS_IOC_READ_BATCH, batch), 0);
	expect_error(batch->head.result.error, 0);
	for (uint32_t i = 0; i < batch->count; i++) {
		const struct gdsfs_range *range = &batch->ranges[i];

		note("range %u", i);
		expect_error(range->error, 0);
		expect_equal(range->bytes,
			     model_read(file, buffer,
					batch->head.buffer.offset + range->buffer_offset,
					range->file_offset, range->length));
		total += range->bytes;
	}
	expect_equal(batch->head.result.bytes, total);
	expect_buffer(buffer);
}

/* Lengths of every scale, some past the end, with and without gaps in the file and the buffer. */
static void read_random_batch(const struct file *file, struct buffer *buffer, uint64_t seed)
{
	struct gdsfs_batch *batch = batch_for(buffer, 3);
	uint64_t at = 0, offset = 0;

	while (batch->count < GDSFS_BATCH_MAX) {
		uint64_t length = random_below(&seed, UINT64_C(2) << random_below(&seed, 17));

		if (random_below(&seed, 2))
			at += random_below(&seed, 100);
		if (random_below(&seed, 2))
			offset = random_below(&seed, file->size + 50 * KIB);
		if (3 + at + length > buffer->size)
			break;
		add(batch, at, offset, length);
		at += length;
		offset += length;
	}
	read_batch(file, buffer, batch);
}

CASE(random_batches_read_exactly_their_ranges, ON_BOTH)
{
	struct file *file = file_create(4 * MIB + 5);
	struct buffer *buffer = buffer_create(4 * MIB);

	for (uint64_t round = 0; round < 6; round++) {
		if (round >= 3)
			file_evict(file, round == 3 ? 2 * MIB : 0);
		read_random_batch(file, buffer, test_seed() * 100 + round);
	}
}

CASE(a_full_batch_of_pages_lands_in_any_order, ON_BOTH)
{
	struct file *file = file_create(GDSFS_BATCH_MAX * 4 * KIB);
	struct buffer *buffer = buffer_create(file->size);
	struct gdsfs_batch *gathered = batch_for(buffer, 0), *reversed = batch_for(buffer, 0);
	uint64_t bytes = counter("read_bytes");

	for (uint64_t i = 0; i < GDSFS_BATCH_MAX; i++) {
		add(gathered, i * 4 * KIB, i * 7 % GDSFS_BATCH_MAX * 4 * KIB, 4 * KIB);
		add(reversed, file->size - (i + 1) * 4 * KIB, i * 4 * KIB, 4 * KIB);
	}
	read_batch(file, buffer, gathered);
	file_evict(file, 0);
	read_batch(file, buffer, reversed);
	expect_equal(counter("read_bytes") - bytes, 2 * file->size);
}

CASE(a_batch_mixes_large_small_and_repeated_ranges, ON_BOTH)
{
	struct file *file = file_create(6 * MIB);
	struct buffer *buffer = buffer_create(6 * MIB);
	struct gdsfs_batch *batch = batch_for(buffer, 0);

	add(batch, 0, 17, 1);
	add(batch, 1, 18, 5 * MIB);
	add(batch, 5 * MIB + 2, 17, 100);
	add(batch, 5 * MIB + 102, 17, 100);
	add(batch, 5 * MIB + 202, 6 * MIB - 50, 100);
	add(batch, 5 * MIB + 302, 0, 100);
	read_batch(file, buffer, batch);
}

CASE(an_empty_batch_moves_nothing, ON_BOTH)
{
	struct buffer *buffer = buffer_create(KIB);

	read_batch(file_create(KIB), buffer, batch_for(buffer, 0));
}

static void expect_malformed_ranges_fail_alone(unsigned int command)
{
	static const int errors[] = {0, EFAULT, EOVERFLOW, EOVERFLOW, EINVAL, 0};
	struct file *file = file_create(MIB);
	struct buffer *buffer = buffer_create(2 * MIB);
	struct gdsfs_batch *batch = batch_for(buffer, 0);

	add(batch, 0, 0, 1000);
	add(batch, 2 * MIB - 999, 1000, 1000);
	add(batch, 2000, INT64_MAX, 1000);
	add(batch, UINT64_MAX - 1, 3000, 1000);
	add(batch, 4000, 4000, 1000);
	add(batch, 5000, 5000, 1000);
	batch->ranges[4].reserved = 1;
	expect_error(call(file->fd, command, batch), 0);
	for (uint32_t i = 0; i < batch->count; i++) {
		note("range %u", i);
		expect_error(batch->ranges[i].error, errors[i]);
		expect_equal(batch->ranges[i].bytes, errors[i] ? 0 : 1000);
		if (!errors[i] && command == GDSFS_IOC_READ_BATCH)
			model_read(file, buffer, i * 1000, i * 1000, 1000);
		else if (!errors[i])
			model_write(file, buffer, i * 1000, i * 1000, 1000);
	}
	expect_error(batch->head.result.error, EFAULT);
	expect_equal(batch->head.result.bytes, 2000);
	expect_buffer(buffer);
	expect_file(file);
}

CASE(a_malformed_range_fails_alone, ON_BOTH)
{
	expect_malformed_ranges_fail_alone(GDSFS_IOC_READ_BATCH);
	expect_malformed_ranges_fail_alone(GDSFS_IOC_WRITE_BATCH);
}

CASE(random_batches_write_exactly_their_ranges, ON_BOTH)
{
	struct file *file = file_create(MIB);
	struct buffer *buffer = buffer_create(2 * MIB);
	struct gdsfs_batch *batch = batch_for(buffer, 1);
	uint64_t seed = test_seed(), offset = 0, total = 0;

	while (batch->count < GDSFS_BATCH_MAX) {
		uint64_t length =
			batch->count == 100
				? MIB + 1
				: random_below(&seed, UINT64_C(2) << random_below(&seed, 15));
		uint64_t at = random_below(&seed, buffer->size - length);

		add(batch, at, offset, length);
		model_write(file, buffer, 1 + at, offset, length);
		offset += length + random_below(&seed, 2) * random_below(&seed, 5000);
		total += length;
	}
	expect_error(call(file->fd, GDSFS_IOC_WRITE_BATCH, batch), 0);
	expect_error(batch->head.result.error, 0);
	expect_equal(batch->head.result.bytes, total);
	for (uint32_t i = 0; i < batch->count; i++)
		expect_equal(batch->ranges[i].bytes, batch->ranges[i].length);
	expect_file(file);
	expect_file_through(file, file->fd);
}

/* The suite then counts the worker's copies. */
CASE(a_batch_of_scattered_pages_fills_one_buffer, ON_GPU | BY_NAME)
{
	struct file *file = file_create(8 * MIB);
	struct buffer *buffer = buffer_create(4 * KIB * GDSFS_BATCH_MAX);
	struct gdsfs_batch *batch = batch_for(buffer, 0);

	for (uint64_t i = 0; i < GDSFS_BATCH_MAX; i++)
		add(batch, i * 4 * KIB, i * 997 % 2048 * 4 * KIB, 4 * KIB);
	read_batch(file, buffer, batch);
}
