/* Files in $BACKING, seen through the mount at $MNT, each with a model of what it should hold. */
#ifndef GDSFS_SUPPORT_FILE_H
#define GDSFS_SUPPORT_FILE_H

#include "tests/support/buffer.h"

#include <limits.h>

struct file {
	char name[NAME_MAX];
	char path[PATH_MAX];
	char backing_path[PATH_MAX];
	int fd; /* on the mount, for reading and writing unless the mount is read-only */
	int backing_fd;
	char *model;
	uint64_t size;
};

/* The file is cached, and is deleted at the end of the case. faultfs goes by its `prefix`. */
struct file *file_named(const char *prefix, uint64_t size);
struct file *file_create(uint64_t size);
/* Another descriptor on the mount, which lasts until the end of the case. */
int file_open(const struct file *file, int flags);
/* Closes and deletes it now. */
void file_delete(struct file *file);

/* Gives a range new bytes through `fd`, and in the model. It suits O_DIRECT if the range does. */
void file_scramble(struct file *file, int fd, uint64_t offset, uint64_t length);
/* Changes the model alone. New bytes are zero. */
void file_set_size(struct file *file, uint64_t size);

/* Takes the file out of the page cache from `offset` on. Returns false if the filesystem can't. */
bool file_evict(const struct file *file, uint64_t offset);
uint64_t file_cached_bytes(const struct file *file);

/* What a read and a write do, done to the models. A read returns its count. */
uint64_t model_read(const struct file *file, struct buffer *buffer, uint64_t at, uint64_t offset,
		    uint64_t length);
void model_write(struct file *file, const struct buffer *buffer, uint64_t at, uint64_t offset,
		 uint64_t length);

/* Compares the size and the content with the model: of the backing file, or as `fd` shows them. */
#define expect_file(file) check_file(__FILE__, __LINE__, file, (file)->backing_fd)
#define expect_file_through(file, fd) check_file(__FILE__, __LINE__, file, fd)
void check_file(const char *source, int line, const struct file *file, int fd);

#endif
