/* What serving a copy leaves in the process and in the page cache, and what it reads ahead. */
#include "client/copies/walk.h"
#include "engine/base/fd.h"
#include "engine/base/proc.h"
#include "tests/copies/copies.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>

static unsigned int gdsfs_threads(void)
{
	unsigned int count = 0;
	glob_t names;

	expect_equal(glob("/proc/self/task/*/comm", 0, NULL, &names), 0);
	for (size_t i = 0; i < names.gl_pathc; i++) {
		char name[32];

		count += read_text(names.gl_pathv[i], name, sizeof(name)) > 0 &&
			 strncmp(name, "gdsfs", 5) == 0;
	}
	globfree(&names);
	return count;
}

CASE(no_thread_starts_before_a_copy_is_served, ON_GPU | BY_NAME)
{
	char *mapping = map_file(file_create(3 * MIB), MAP_PRIVATE);

	expect_copy(buffer_of(MEMORY_HEAP, LARGE)->pointer, LARGE, VERDICT_NOT_MAPPED);
	expect_copy(mapping, 100, VERDICT_SMALL);
	mapping[2 * MIB] ^= 1;
	expect_copy(mapping, 3 * MIB, VERDICT_CHANGED_PAGES);
	expect_equal(gdsfs_threads(), 0);
	expect_copy(mapping, LARGE, VERDICT_SERVED);
	expect_soon(gdsfs_threads() > 0);
}

CASE(it_takes_no_gpu_memory_and_no_context, ON_GPU | DOUBLE_ONLY | BY_NAME)
{
	const char *mapping = map_file(file_create(20 * MIB), MAP_PRIVATE);
	uint64_t contexts = (gpu(), claimed_bytes(CLAIM_CONTEXT, 0));

	expect_copy(mapping, 20 * MIB, VERDICT_SERVED);
	expect_equal(claimed_bytes(CLAIM_MEMORY, 0), 0);
	expect_equal(claimed_bytes(CLAIM_CONTEXT, 0), contexts);
}

static void expect_locked(void *file)
{
	struct flock lock = {.l_type = F_WRLCK};

	expect_success(fcntl(((struct file *)file)->fd, F_GETLK, &lock));
	expect_equal(lock.l_type, F_RDLCK);
}

CASE(files_are_closed_again_unless_that_would_drop_a_lock, ON_GPU)
{
	struct file *plain = file_create(LARGE), *locked = file_create(LARGE);
	unsigned int own = descriptors_of(plain);

	expect_success(fcntl(locked->fd, F_SETLK, &(struct flock){.l_type = F_RDLCK}));
	expect_copy(map_file(locked, MAP_PRIVATE), LARGE, VERDICT_SERVED);
	expect_copy(map_file(plain, MAP_PRIVATE), LARGE, VERDICT_SERVED);
	expect_soon(descriptors_of(plain) == own);
	expect_child_passes(start_child(expect_locked, locked));
	expect_success(fcntl(locked->fd, F_SETLK, &(struct flock){.l_type = F_UNLCK}));
	expect_soon(descriptors_of(locked) == own);
}

CASE(many_files_take_few_descriptors, ON_GPU)
{
	CUdeviceptr to = address_of(buffer_bare(MEMORY_GPU, COPY_MIN)->pointer);
	struct file *files[40];
	unsigned int own = 0, still_open = 0;

	for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
		files[i] = file_create(1);
		own = descriptors_of(files[i]);
		expect_success(ftruncate(files[i]->fd, COPY_MIN));
		expect_verdicts(VERDICT_SERVED, 1,
				cuMemcpyHtoD(to, map_range(files[i], 0, COPY_MIN, MAP_SHARED, NULL),
					     COPY_MIN));
	}
	for (size_t i = 0; i < ARRAY_SIZE(files); i++)
		still_open += descriptors_of(files[i]) > own;
	expect(still_open <= 32);
}

CASE(deleted_files_are_closed_before_another_is_opened, ON_GPU)
{
	struct file *first = file_create(LARGE);
	unsigned int own = descriptors_of(first);

	expect_copy(map_file(first, MAP_SHARED), LARGE, VERDICT_SERVED);
	expect_success(unlink(first->path));
	expect_copy(map_file(file_create(LARGE), MAP_SHARED), LARGE, VERDICT_SERVED);
	expect_equal(descriptors_of(first), own);
}

/* Copies `count` pieces, one every `stride` bytes, without touching the mapping. */
static void walk_file(const struct file *file, unsigned int count, uint64_t size, uint64_t stride)
{
	const char *mapping = map_file(file, MAP_PRIVATE);
	struct buffer *buffer = buffer_of(MEMORY_GPU, size);

	for (uint64_t at = 0; at < count * stride; at += stride) {
		expect_verdicts(VERDICT_SERVED, 1,
				cuMemcpyHtoD(address_of(buffer->pointer), mapping + at, size));
		memcpy(buffer->model, file->model + at, size);
		expect_buffer(buffer);
	}
}

CASE(a_walk_is_read_ahead_and_stays_cached, ON_GPU | BY_NAME)
{
	struct file *file = file_create(160 * MIB);

	skip_unless(file_evict(file, 0), "the filesystem keeps its files in memory");
	walk_file(file, 5, 8 * MIB, 8 * MIB);
	expect_soon(file_cached_bytes(file) >= 48 * MIB);
	expect(file_cached_bytes(file) < file->size * 3 / 4);
}

/* The file's bytes that a huge page can map. It asks for what is not cached in that form. */
static uint64_t in_huge_folios(const struct file *file)
{
	char *mapping = mmap(NULL, file->size, PROT_READ, MAP_SHARED, file->backing_fd, 0);
	char text[2048];
	const char *field;

	expect(mapping != MAP_FAILED);
	madvise(mapping, file->size, MADV_HUGEPAGE);
	madvise(mapping, file->size, MADV_POPULATE_READ);
	expect(read_text("/proc/self/smaps_rollup", text, sizeof(text)) > 0);
	munmap(mapping, file->size);
	field = status_field(text, "FilePmdMapped");
	return field ? strtoull(field, NULL, 10) * KIB : 0;
}

static void expect_huge_folios_after(unsigned int copies, uint64_t size)
{
	struct file *file = file_create(0);

	file_set_size(file, copies * size);
	expect_success(ftruncate(file->fd, (off_t)file->size));
	skip_unless(file_evict(file, 0) && in_huge_folios(file) == file->size &&
			    file_evict(file, 0),
		    "the kernel gives this file no huge folios");
	walk_file(file, copies, size, size);
	expect(in_huge_folios(file) >= file->size * 3 / 4);
}

CASE(a_copy_from_the_disk_leaves_huge_folios, ON_GPU | BY_NAME)
{
	expect_huge_folios_after(1, 32 * MIB);
}

CASE(a_walk_from_the_disk_leaves_huge_folios, ON_GPU | BY_NAME)
{
	expect_huge_folios_after(48, 8 * MIB);
}

CASE(a_slice_of_each_tensor_leaves_most_of_the_file_unread, ON_GPU | BY_NAME)
{
	struct file *file = file_create(0);

	file_set_size(file, 256 * MIB);
	expect_success(ftruncate(file->fd, (off_t)file->size));
	skip_unless(file_evict(file, 0), "the filesystem keeps its files in memory");
	walk_file(file, 4, 8 * MIB, 64 * MIB);
	expect(file_cached_bytes(file) < file->size / 2);
}

CASE(a_walk_through_a_resident_copy_reads_nothing_ahead, ON_GPU | BY_NAME)
{
	struct file *file = file_create(8 * MIB);
	char command[2 * PATH_MAX];
	unsigned int own;

	expect_success(dup2(file_open(file, O_RDONLY), file->fd));
	expect_success(dup2(scratch_fd(open(file->backing_path, O_RDONLY)), file->backing_fd));
	snprintf(command, sizeof(command), "gdsfs pin -q --gpu 0 --resident '%s'", file->path);
	expect_equal(system(command), 0); /* NOLINT(cert-env33-c) */
	skip_unless(file_evict(file, 0), "the filesystem keeps its files in memory");
	own = descriptors_of(file);
	walk_file(file, 3, 2 * MIB, 2 * MIB);
	expect_soon(descriptors_of(file) == own);
	expect_equal(file_cached_bytes(file), 0);
}

/* Returns how much is read ahead of the copies, none of it twice. */
static uint64_t read_ahead_of(unsigned int count, uint64_t size, uint64_t stride, bool swapped)
{
	struct walk walk = {0};
	uint64_t total = 0, end = 0;

	for (unsigned int i = 0; i < count; i++) {
		uint64_t at = (swapped ? i ^ 1 : i) * stride;
		struct stretch ahead = walk_step(&walk, (struct stretch){at, at + size});

		if (ahead.start == ahead.end)
			continue;
		expect(ahead.start >= end && ahead.start >= at + size);
		total += ahead.end - ahead.start;
		end = ahead.end;
	}
	expect(end <= count * stride + min_u64(count * stride / 2, 256 * MIB));
	return total;
}

CASE(only_a_walk_is_read_ahead, ON_HOST)
{
	expect_equal(read_ahead_of(1, GIB, GIB, false), 0);
	note("a rank's eighth of each tensor");
	expect_equal(read_ahead_of(200, 4 * MIB, 32 * MIB, false), 0);
	expect_equal(read_ahead_of(200, MIB, 8 * MIB, false), 0);
	note("whole tensors, with small ones between them");
	expect(read_ahead_of(200, 32 * MIB, 32 * MIB + 8 * KIB, false) > 190 * 32 * MIB);
	note("from two threads");
	expect(read_ahead_of(200, 32 * MIB, 32 * MIB, true) > 190 * 32 * MIB);
}
