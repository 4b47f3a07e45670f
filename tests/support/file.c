/* Makes, changes and compares the tests' files. */
#include "tests/support/file.h"

#include "engine/base/fd.h"
#include "tests/support/mount.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

void file_delete(struct file *file)
{
	close_fd(&file->fd);
	close_fd(&file->backing_fd);
	unlink(file->backing_path);
	free(file->model);
	file->model = NULL;
}

static void release_file(void *file)
{
	file_delete(file);
}

struct file *file_named(const char *prefix, uint64_t size)
{
	struct file *file = scratch_memory(sizeof(*file));

	snprintf(file->name, sizeof(file->name), "%s-%" PRIx64, prefix, fresh_seed());
	snprintf(file->path, sizeof(file->path), "%s/%s", mount_path(), file->name);
	snprintf(file->backing_path, sizeof(file->backing_path), "%s/%s", backing_path(),
		 file->name);
	file->backing_fd = open(file->backing_path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
	expect_success(file->backing_fd);
	file_scramble(file, file->backing_fd, 0, size);
	file->fd = open(file->path, O_RDWR | O_CLOEXEC);
	if (file->fd < 0 && errno == EROFS)
		file->fd = open(file->path, O_RDONLY | O_CLOEXEC);
	expect_success(file->fd);
	defer(release_file, file);
	return file;
}

struct file *file_create(uint64_t size)
{
	return file_named("file", size);
}

int file_open(const struct file *file, int flags)
{
	return scratch_fd(open(file->path, flags | O_CLOEXEC));
}

void file_set_size(struct file *file, uint64_t size)
{
	file->model = realloc(file->model, max_u64(size, 1));
	expect(file->model);
	if (size > file->size)
		memset(file->model + file->size, 0, size - file->size);
	file->size = size;
}

void file_scramble(struct file *file, int fd, uint64_t offset, uint64_t length)
{
	char *aligned = NULL;
	uint64_t done;

	file_set_size(file, max_u64(file->size, offset + length));
	pattern_fill(file->model + offset, length, fresh_seed(), offset);
	if (fcntl(fd, F_GETFL) & O_DIRECT) {
		aligned = aligned_alloc(4 * KIB, length);
		expect(aligned);
		memcpy(aligned, file->model + offset, length);
	}
	expect_error(
		pwrite_all(fd, aligned ? aligned : file->model + offset, length, offset, &done), 0);
	free(aligned);
}

static uint64_t cached_bytes_from(const struct file *file, uint64_t offset)
{
	uint64_t page = (uint64_t)getpagesize();
	uint64_t length = file->size - offset, cached = 0;
	unsigned char *present = scratch_memory(length / page + 1);
	void *mapping = mmap(NULL, length, PROT_READ, MAP_SHARED, file->backing_fd, (off_t)offset);

	expect(mapping != MAP_FAILED);
	expect_success(mincore(mapping, length, present));
	munmap(mapping, length);
	for (uint64_t at = 0; at < length; at += page)
		cached += present[at / page] & 1 ? min_u64(page, length - at) : 0;
	return cached;
}

uint64_t file_cached_bytes(const struct file *file)
{
	return cached_bytes_from(file, 0);
}

bool file_evict(const struct file *file, uint64_t offset)
{
	for (int attempt = 0; attempt < 3; attempt++) {
		expect_success(fdatasync(file->backing_fd));
		expect_error(posix_fadvise(file->backing_fd, (off_t)offset, 0, POSIX_FADV_DONTNEED),
			     0);
		if (cached_bytes_from(file, offset) == 0)
			return true;
	}
	return false;
}

uint64_t model_read(const struct file *file, struct buffer *buffer, uint64_t at, uint64_t offset,
		    uint64_t length)
{
	if (offset >= file->size)
		return 0;
	length = min_u64(length, file->size - offset);
	memcpy(buffer->model + at, file->model + offset, length);
	return length;
}

void model_write(struct file *file, const struct buffer *buffer, uint64_t at, uint64_t offset,
		 uint64_t length)
{
	if (!length)
		return;
	if (offset + length > file->size)
		file_set_size(file, offset + length);
	memcpy(file->model + offset, buffer->model + at, length);
}

void check_file(const char *source, int line, const struct file *file, int fd)
{
	char *bytes = malloc(file->size + 1);
	struct stat st;
	uint64_t done;

	expect(bytes);
	expect_success(fstat(fd, &st));
	check_equal(source, line, "the file's size", st.st_size, (int64_t)file->size);
	expect_error(pread_all(fd, bytes, file->size + 1, 0, &done), 0);
	check_equal(source, line, "the bytes read", (int64_t)done, (int64_t)file->size);
	check_bytes(source, line, "the file", 0, bytes, file->model, file->size);
	free(bytes);
}
