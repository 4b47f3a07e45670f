/* Prefetching and pinning on request. The mount has auto_pin off. */
#include "tests/support/cases.h"
#include "tests/support/gpu.h"
#include "tests/support/mount.h"
#include "tests/support/request.h"

#define SIZE (4 * MIB)
#define NO_EVICTION "the filesystem keeps its files in memory"

CASE(prefetch_loads_a_range_and_cached_tells, ON_HOST)
{
	struct file *file = file_create(SIZE);

	expect_equal(advise(file->fd, GDSFS_ADVISE_CACHED, 0, 0), SIZE);
	skip_unless(file_evict(file, 0), NO_EVICTION);
	expect_equal(advise(file->fd, GDSFS_ADVISE_CACHED, 0, 0), 0);
	expect_equal(file_cached_bytes(file), 0);
	expect_equal(advise(file->fd, GDSFS_ADVISE_PREFETCH, MIB, 2 * SIZE), SIZE - MIB);
	expect_soon(file_cached_bytes(file) >= SIZE - MIB);
	expect_equal(advise(file->fd, GDSFS_ADVISE_CACHED, MIB, 0), SIZE - MIB);
	expect_equal(advise(file->fd, GDSFS_ADVISE_PREFETCH, SIZE, 0), 0);
}

CASE(a_pin_loads_a_file_and_keeps_it_with_no_gpu, ON_HOST)
{
	struct file *file = file_create(SIZE);
	uint64_t starts = counter("worker_starts");

	skip_unless(file_evict(file, 0), NO_EVICTION);
	expect_equal(advise(file->fd, GDSFS_ADVISE_PIN, 0, 0), SIZE);
	expect_equal(advise(file->fd, GDSFS_ADVISE_PIN, MIB, MIB), MIB);
	close_fd(&file->fd);
	expect(!file_evict(file, 0));
	expect_equal(file_cached_bytes(file), SIZE);
	expect_equal(counter("pinned_bytes"), SIZE);
	expect_equal(counter("gpu_pinned_bytes"), 0);
	expect_equal(counter("worker_starts"), starts);

	expect(advise(file_open(file, 0), GDSFS_ADVISE_UNPIN, 0, 0) >= 0);
	expect_equal(counter("pinned_bytes"), 0);
	expect_soon(file_evict(file, 0));
}

CASE(a_pin_of_nothing_covers_nothing, ON_HOST)
{
	expect_equal(advise(file_create(0)->fd, GDSFS_ADVISE_PIN, 0, 0), 0);
	expect_equal(advise(file_create(KIB)->fd, GDSFS_ADVISE_PIN, MIB, MIB), 0);
	expect_equal(advise(file_create(KIB)->fd, GDSFS_ADVISE_UNPIN, 0, 0), 0);
	expect_equal(counter("pinned_bytes"), 0);
}

CASE(a_gpu_pin_serves_the_very_first_read, ON_GPU)
{
	struct file *file = file_create(SIZE);
	struct buffer *buffer = buffer_create(SIZE);

	file_evict(file, 0);
	expect_equal(advise(file->fd, GDSFS_ADVISE_PIN_GPU, 0, 0), SIZE);
	expect_equal(counter("pinned_bytes"), SIZE);
	expect_equal(read_whole(file, buffer).routes, ROUTE(PINNED));

	expect_success(ftruncate(file->backing_fd, 0));
	file_scramble(file, file->backing_fd, 0, SIZE);
	read_whole(file, buffer);

	expect(advise(file->fd, GDSFS_ADVISE_UNPIN, 0, 0) >= 0);
	expect_soon(counter("pinned_bytes") == 0);
	expect_soon(on_real_gpu() || claimed_bytes(CLAIM_PINNED_FILE, 0) == 0);
	expect_equal(read_whole(file, buffer).routes, ROUTE(STAGED));
}

CASE(a_pin_on_an_unknown_gpu_gets_enodev_and_holds_nothing, ON_GPU)
{
	struct gdsfs_advise request = {.advice = GDSFS_ADVISE_PIN_GPU, .gpu_uuid = {1, 2, 3}};

	expect_error(call(file_create(MIB)->fd, GDSFS_IOC_ADVISE, &request), ENODEV);
	expect_equal(counter("pinned_bytes"), 0);
}

CASE(without_auto_pin_a_read_pins_nothing, ON_GPU)
{
	struct file *file = file_create(MIB);
	struct buffer *buffer = buffer_create(MIB);

	for (int i = 0; i < 10; i++)
		expect_equal(read_whole(file, buffer).routes, ROUTE(STAGED));
	expect_equal(counter("pinned_bytes"), 0);
}
