/* The pinned route: when it is taken, that it never serves old bytes, and what it holds on to. */
#include "engine/base/fd.h"
#include "tests/support/cases.h"
#include "tests/support/gpu.h"
#include "tests/support/mount.h"
#include "tests/support/request.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define SIZE (2 * MIB)

CASE(a_cached_file_is_pinned_after_its_first_read, ON_GPU)
{
	struct file *file = file_create(SIZE + 1001);
	struct buffer *buffer = buffer_create(SIZE + 8 * KIB);
	uint64_t before;

	expect_equal(read_whole(file, buffer).routes, ROUTE(STAGED));
	read_until_pinned(file, buffer);
	expect(counter("pinned_bytes") >= file->size);
	before = counter("read_bytes_pinned");
	expect_equal(checked_read(file->fd, file, buffer, 7, 4099, MIB + 1).routes, ROUTE(PINNED));
	expect_equal(counter("read_bytes_pinned") - before, MIB + 1);
	checked_read(file->fd, file, buffer, 1, file->size - 1, MIB);
	checked_read(file_open(file, O_RDONLY), file, buffer, 0, 1, 100);
}

CASE(a_host_buffer_is_served_beside_pinned_pages, ON_GPU)
{
	struct file *file = file_create(SIZE);

	read_until_pinned(file, buffer_create(SIZE));
	expect_equal(read_whole(file, buffer_of(MEMORY_MEMFD, SIZE)).routes, ROUTE(STAGED));
}

CASE(uncached_data_that_is_read_again_ends_up_pinned, ON_GPU)
{
	struct file *file = file_create(SIZE);

	skip_unless(file_evict(file, 0), "the filesystem keeps its files in memory");
	read_until_pinned(file, buffer_create(SIZE));
}

CASE(a_read_spans_two_pinned_windows, ON_GPU)
{
	struct file *file = file_create(66 * MIB);
	struct buffer *buffer = buffer_create(4 * MIB);

	expect_soon(is_pinned(checked_read(file->fd, file, buffer, 0, 62 * MIB + 1, 4 * MIB)));
	checked_read(file->fd, file, buffer, 0, 64 * MIB - 1, MIB);
	checked_read(file->fd, file, buffer, 0, 63 * MIB + 1, MIB);
}

static void overwrite(struct file *file, int fd)
{
	file_scramble(file, fd, MIB - 3, 5000);
}

static void overwrite_directly(struct file *file, int fd)
{
	int direct = fd_reopen(fd, O_WRONLY | O_DIRECT);

	file_scramble(file, direct < 0 ? fd : scratch_fd(direct), SIZE - 4 * KIB, 4 * KIB);
}

static void store_to_mapping(struct file *file, int fd)
{
	char *mapping = mmap(NULL, SIZE, PROT_WRITE, MAP_SHARED, fd, 0);

	expect(mapping != MAP_FAILED);
	mapping[MIB] = ++file->model[MIB];
	munmap(mapping, SIZE);
}

static void punch_hole(struct file *file, int fd)
{
	expect_success(
		fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, MIB + 100, 8 * KIB));
	memset(file->model + MIB + 100, 0, 8 * KIB);
}

static void shrink(struct file *file, int fd)
{
	expect_success(ftruncate(fd, MIB + 100));
	file_set_size(file, MIB + 100);
}

static void shrink_and_extend(struct file *file, int fd)
{
	shrink(file, fd);
	expect_success(ftruncate(fd, SIZE));
	file_set_size(file, SIZE);
}

static void rewrite(struct file *file, int fd)
{
	expect_success(ftruncate(fd, 0));
	file_scramble(file, fd, 0, SIZE);
}

static void grow(struct file *file, int fd)
{
	file_scramble(file, fd, SIZE, 100 * KIB + 1);
}

static void write_by_transfer(struct file *file, int fd)
{
	(void)fd;
	checked_write(file->fd, file, buffer_create(MIB), 0, 4 * KIB + 1, MIB);
}

/* Its modification time is put back, and it is cached again before the next read. */
static void change_and_read(const char *name, void (*change)(struct file *, int), bool behind)
{
	struct file *file = file_create(SIZE);
	struct buffer *buffer = buffer_create(SIZE + 128 * KIB);
	struct stat st;

	printf("  %s %s the mount\n", name, behind ? "behind" : "through");
	read_until_pinned(file, buffer);
	expect_success(fstat(file->backing_fd, &st));
	change(file, behind ? file->backing_fd : file->fd);
	expect_success(futimens(file->backing_fd, (struct timespec[]){st.st_atim, st.st_mtim}));
	if (change != store_to_mapping)
		expect_file(file);
	read_whole(file, buffer);
	if (behind)
		read_until_pinned(file, buffer);
	buffer_free(buffer);
	file_delete(file);
}

#define CHANGE(function)            \
	{                           \
#function, function \
	}

CASE(no_change_to_a_pinned_file_is_missed, ON_GPU)
{
	static const struct {
		const char *name;
		void (*change)(struct file *, int);
	} changes[] = {CHANGE(overwrite),	 CHANGE(overwrite_directly),
		       CHANGE(store_to_mapping), CHANGE(punch_hole),
		       CHANGE(shrink),		 CHANGE(shrink_and_extend),
		       CHANGE(rewrite),		 CHANGE(grow)};

	for (size_t i = 0; i < ARRAY_SIZE(changes); i++) {
		change_and_read(changes[i].name, changes[i].change, false);
		change_and_read(changes[i].name, changes[i].change, true);
	}
	change_and_read("a transfer", write_by_transfer, false);
}

CASE(a_replaced_file_and_its_replacement_keep_their_own_bytes, ON_GPU)
{
	struct file *old = file_create(SIZE), *new = file_create(SIZE);
	struct buffer *buffer = buffer_create(SIZE);

	read_until_pinned(old, buffer);
	expect_success(rename(new->backing_path, old->backing_path));
	checked_read(file_open(old, O_RDONLY), new, buffer, 0, 0, SIZE);
	read_whole(old, buffer);
}

struct race {
	struct file *file;
	atomic_bool over;
};

/* The file always holds its model's bytes, or the start of them. */
static void truncate_or_read(void *argument, unsigned int index)
{
	struct race *race = argument;
	struct buffer *buffer;

	while (index == 0 && !race->over) {
		expect_success(ftruncate(race->file->backing_fd, 0));
		expect_equal(pwrite(race->file->backing_fd, race->file->model, SIZE, 0), SIZE);
		usleep(5000);
	}
	if (index == 0)
		return;
	buffer = buffer_create(SIZE);
	for (int round = 0; round < 60; round++) {
		struct gdsfs_transfer transfer = transfer_of(buffer, 0, 0, SIZE);

		expect_error(call(race->file->fd, GDSFS_IOC_READ, &transfer), 0);
		expect_error(transfer.head.result.error, 0);
		buffer_adopt(buffer, 0, SIZE);
		expect_same_bytes(buffer->model, race->file->model, transfer.head.result.bytes);
		buffer_scramble(buffer, 0, SIZE);
	}
	race->over = true;
}

CASE(a_file_that_is_truncated_again_and_again_crashes_nothing, ON_BOTH)
{
	struct race race = {.file = file_create(SIZE)};
	uint64_t failures = counter("worker_failures");

	in_threads(2, truncate_or_read, &race);
	expect_equal(counter("worker_failures"), failures);
}

CASE(a_pinned_file_can_be_locked_once_it_is_closed, ON_GPU)
{
	struct file *file = file_create(SIZE);

	expect_success(flock(file->fd, LOCK_EX));
	read_until_pinned(file, buffer_create(SIZE));
	close_fd(&file->fd);
	expect_soon(flock(file->backing_fd, LOCK_EX | LOCK_NB) == 0);
}

CASE(a_deleted_file_is_let_go_within_seconds, ON_GPU | BY_NAME)
{
	struct file *read = file_create(SIZE), *held = file_create(SIZE);

	read_until_pinned(read, buffer_create(SIZE));
	expect_equal(advise(held->fd, GDSFS_ADVISE_PIN_GPU, 0, 0), SIZE);
	file_delete(read);
	file_delete(held);
	expect_within(5, counter("pinned_bytes") == 0);
	expect(!process_maps(worker_pid(), read->name) && !process_maps(worker_pid(), held->name));
	expect(!process_maps(daemon_pid(), held->name));
}

/* The mount has pin_budget=5M. */
CASE(the_budget_evicts_the_least_recently_used, ON_GPU | BY_NAME)
{
	struct file *favourite = file_create(SIZE), *first = file_create(SIZE);
	struct buffer *buffer = buffer_create(SIZE);

	read_until_pinned(favourite, buffer);
	read_until_pinned(first, buffer);
	for (int i = 0; i < 3; i++) {
		expect_equal(read_whole(favourite, buffer).routes, ROUTE(PINNED));
		read_until_pinned(file_create(SIZE), buffer);
		expect(counter("pinned_bytes") <= 5 * MIB);
		expect(on_real_gpu() || claimed_bytes(CLAIM_PINNED_FILE, 0) <= 5 * MIB);
	}
	expect_equal(read_whole(first, buffer).routes, ROUTE(STAGED));
}

/* The same mount. */
CASE(a_pin_over_the_budget_gets_edquot_and_others_stay, ON_GPU | BY_NAME)
{
	struct file *held = file_create(4 * MIB), *other = file_create(SIZE);
	struct buffer *buffer = buffer_create(SIZE);

	expect_equal(advise(held->fd, GDSFS_ADVISE_PIN_GPU, 0, 0), 4 * MIB);
	expect_error(advise(other->fd, GDSFS_ADVISE_PIN, 0, 0), -EDQUOT);
	for (int i = 0; i < 3; i++)
		read_whole(other, buffer);
	expect(counter("pinned_bytes") <= 5 * MIB);
	expect_equal(read_whole(held, buffer).routes, ROUTE(PINNED));
	expect(advise(held->fd, GDSFS_ADVISE_UNPIN, 0, 0) >= 0);
	expect_equal(advise(other->fd, GDSFS_ADVISE_PIN, 0, 0), SIZE);
	expect(advise(other->fd, GDSFS_ADVISE_UNPIN, 0, 0) >= 0);
}

/* The same mount. The double gets smaller loads, because its copies cost CPU time. */
CASE(loading_and_dropping_keeps_memory_flat, ON_GPU | BY_NAME)
{
	uint64_t size = on_real_gpu() ? 16 * MIB : MIB, resident = 0;
	struct file *files[8];
	unsigned int descriptors = 0;

	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		files[i] = file_create(i ? MIB : size);
	for (size_t i = 0; i < 1000; i++) {
		const struct file *file = files[i % 50 == 49 ? i / 50 % ARRAY_SIZE(files) : 0];
		struct buffer *buffer = buffer_bare(MEMORY_GPU, size);
		struct gdsfs_transfer transfer =
			transfer_of(buffer, 0, 0, on_real_gpu() ? size : 64 * KIB);

		expect_error(call(file->fd, GDSFS_IOC_READ, &transfer), 0);
		expect_error(transfer.head.result.error, 0);
		buffer_free(buffer);
		case_progressed();
		if (i == 300) {
			resident = process_status(worker_pid(), "RssAnon") * KIB;
			descriptors = count_descriptors(daemon_pid());
		}
		expect(i % 50 || counter("pinned_bytes") <= 5 * MIB);
	}
	expect(count_descriptors(daemon_pid()) <= descriptors + ARRAY_SIZE(files));
	expect(SANITIZED || process_status(worker_pid(), "RssAnon") * KIB < resident + 32 * MIB);
}

/* The mount has a short pin_expiry. */
CASE(unused_pins_expire_and_asked_ones_do_not, ON_GPU | BY_NAME)
{
	struct file *held = file_create(MIB);

	expect_equal(advise(held->fd, GDSFS_ADVISE_PIN_GPU, 0, 0), MIB);
	read_until_pinned(file_create(SIZE), buffer_create(SIZE));
	expect_soon(counter("pinned_bytes") == MIB);
	expect_equal(read_whole(held, buffer_create(MIB)).routes, ROUTE(PINNED));
}

/* The suite shows the worker a /proc/meminfo that this file stands in for. */
CASE(pins_yield_when_memory_is_short, ON_GPU | BY_NAME)
{
	static const char short_of_memory[] = "\nMemAvailable: 1 kB\n";
	int meminfo = scratch_fd(open("meminfo", O_WRONLY | O_CLOEXEC));

	read_until_pinned(file_create(SIZE), buffer_create(SIZE));
	expect_equal(write(meminfo, short_of_memory, strlen(short_of_memory)),
		     strlen(short_of_memory));
	expect_soon(counter("pinned_bytes") == 0);
}
