/* A walk through a file has bytes staged before it asks for them, and never gets outdated ones. */
#include "engine/base/fd.h"
#include "engine/base/identity.h"
#include "engine/base/writers.h"
#include "tests/copies/copies.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>

#define STEPS 3
#define WALKED (STEPS * LARGE)
#define FILE_SIZE (10 * MIB)

/* Returns a mapping of a new file that nobody has open for writing. */
static const char *map_closed(struct file *file)
{
	int reading = file_open(file, O_RDONLY);
	char *mapping;

	expect_success(dup3(reading, file->fd, O_CLOEXEC));
	expect_success(dup3(reading, file->backing_fd, O_CLOEXEC));
	mapping = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, file->fd, 0);
	expect(mapping != MAP_FAILED);
	return mapping;
}

static void await_next_tick(void)
{
	usleep(2 * FINE_TICK_NS / NS_PER_US);
}

static void walk(const char *mapping)
{
	await_next_tick();
	for (int step = 0; step < STEPS; step++)
		expect_copy(mapping + step * LARGE, LARGE, VERDICT_SERVED);
}

static uint64_t bytes_read_by_process(void)
{
	char text[512];

	expect_success(read_text("/proc/self/io", text, sizeof(text)));
	return strtoull(text + strlen("rchar:"), NULL, 10);
}

CASE(a_walk_has_its_next_bytes_staged, ON_GPU)
{
	struct file *file = file_create(WALKED + COPY_MIN);
	const char *mapping = map_closed(file);
	struct buffer *buffer = buffer_of(MEMORY_GPU, COPY_MIN);
	uint64_t before;

	skip_unless(is_counted(), "it needs gdsfs run");
	skip_unless(stores_set_times(file->fd), "it needs ext4, XFS, btrfs or F2FS");
	skip_unless(access("/proc/self/io", R_OK) == 0, "the kernel does not count reads");
	walk(mapping);
	before = bytes_read_by_process();
	expect_verdicts(VERDICT_SERVED, 1,
			cuMemcpyHtoD(address_of(buffer->pointer), mapping + WALKED, COPY_MIN));
	expect(bytes_read_by_process() - before < COPY_MIN / 2);
	model_read(file, buffer, 0, WALKED, COPY_MIN);
	expect_buffer(buffer);
	note("no lease is left");
	expect_success(file_open(file, O_WRONLY | O_NONBLOCK));
}

CASE(a_walk_may_skip_go_back_and_change_files, ON_GPU)
{
	const char *mappings[] = {map_closed(file_create(4 * FILE_SIZE)),
				  map_closed(file_create(4 * FILE_SIZE))};
	uint64_t random = test_seed(), at = 0, which = 0;

	await_next_tick();
	for (int step = 0; step < 120; step++) {
		uint64_t length = COPY_MIN + random_below(&random, step % 4 ? MIB : 8 * MIB);

		which ^= !random_below(&random, 12);
		at += random_below(&random, 3) ? 0 : random_below(&random, 3 * MIB);
		at -= random_below(&random, 12) ? 0 : min_u64(at, random_below(&random, MIB));
		at = at + COPY_MIN > 4 * FILE_SIZE ? 0 : at;
		length = min_u64(length, 4 * FILE_SIZE - at);
		expect_copy(mappings[which] + at, length, VERDICT_SERVED);
		at += length;
	}
}

enum change {
	WRITE,
	WRITE_AND_RESTORE_TIMES,
	STORE,
	PUNCH,
	TRUNCATE_AND_GROW,
	CHANGE_COUNT
};

static void change_next_bytes(struct file *file, enum change change)
{
	int fd = open(file->path, O_RDWR | O_CLOEXEC);
	uint64_t at = align_up(WALKED, 64 * KIB);
	struct stat before;
	char *shared;

	expect_success(fstat(fd, &before));
	if (change == STORE) {
		shared = mmap(NULL, file->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
		shared[at] ^= 1;
		munmap(shared, file->size);
	} else if (change == PUNCH) {
		expect_success(
			fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)at, KIB));
	} else if (change == TRUNCATE_AND_GROW) {
		expect_success(ftruncate(fd, (off_t)at));
		expect_success(ftruncate(fd, (off_t)file->size));
	} else {
		file_scramble(file, fd, at, 9);
	}
	if (change == WRITE_AND_RESTORE_TIMES)
		expect_success(futimens(fd, (struct timespec[]){before.st_atim, before.st_mtim}));
	close(fd);
}

CASE(a_change_just_ahead_of_a_walk_reaches_the_gpu, ON_GPU)
{
	for (enum change change = 0; change < CHANGE_COUNT; change++) {
		struct file *file = file_create(FILE_SIZE);
		const char *mapping = map_closed(file);

		note("change %d", change);
		walk(mapping);
		change_next_bytes(file, change);
		expect_copy(mapping + WALKED, LARGE, VERDICT_SERVED);
	}
}

/* Only the first store to a page sets the file's times. */
CASE(a_second_store_just_ahead_of_a_walk_reaches_the_gpu, ON_GPU)
{
	struct file *file = file_create(FILE_SIZE);
	char *shared = map_file(file, MAP_SHARED);
	const char *mapping = map_closed(file);

	shared[WALKED + 5]++;
	walk(mapping);
	shared[WALKED + 5]++;
	expect_copy(mapping + WALKED, LARGE, VERDICT_SERVED);
}

struct walker {
	const char *mappings[2];
	pthread_barrier_t *in_step;
	int gpu;
};

/* Each change of file takes a new lease, at the same moment as the other walker. */
static void *walk_files_in_turn(void *argument)
{
	const struct walker *walker = argument;
	char *found = malloc(COPY_MIN);
	CUcontext context;
	CUdeviceptr to;

	expect_cuda(cuDevicePrimaryCtxRetain(&context, walker->gpu));
	expect_cuda(cuCtxSetCurrent(context));
	expect_equal(cuMemAlloc(&to, COPY_MIN), CUDA_SUCCESS);
	for (uint64_t step = 0; step < 150; step++) {
		const char *from = walker->mappings[step / STEPS % 2] + step % STEPS * COPY_MIN;

		pthread_barrier_wait(walker->in_step);
		expect_equal(cuMemcpyHtoD(to, from, COPY_MIN), CUDA_SUCCESS);
		expect_equal(cuMemcpyDtoH(found, to, COPY_MIN), CUDA_SUCCESS);
		expect_same_bytes(found, from, COPY_MIN);
	}
	expect_cuda(cuMemFree(to));
	free(found);
	return NULL;
}

CASE(walks_to_two_gpus_outlive_a_writer_that_keeps_opening_the_files, ON_GPU | DOUBLE_ONLY)
{
	struct file *files[] = {file_create(WALKED), file_create(WALKED)};
	pthread_barrier_t in_step;
	struct walker first = {{map_closed(files[0]), map_closed(files[1])}, &in_step, 0};
	struct walker second = {{first.mappings[0], first.mappings[1]}, &in_step, 1};
	pthread_t threads[2];

	await_next_tick();
	pthread_barrier_init(&in_step, NULL, 2);
	expect_equal(pthread_create(&threads[0], NULL, walk_files_in_turn, &first), 0);
	expect_equal(pthread_create(&threads[1], NULL, walk_files_in_turn, &second), 0);
	for (unsigned int i = 0; pthread_tryjoin_np(threads[0], NULL) == EBUSY; i++) {
		int fd = open(files[i % 2]->path, O_WRONLY | O_NONBLOCK | O_CLOEXEC);

		close_fd(&fd);
		usleep(20);
	}
	pthread_join(threads[1], NULL);
}
