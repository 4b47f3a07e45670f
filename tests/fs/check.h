/* Checks that end the program when they fail, and small helpers for files. */
#ifndef GDSFS_TESTS_FS_CHECK_H
#define GDSFS_TESTS_FS_CHECK_H

#include "engine/base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

_Noreturn void check_failed(const char *text, const char *file, int line);

static inline void check_that(bool holds, const char *text, const char *file, int line)
{
	if (!holds)
		check_failed(text, file, line);
}

static inline int check_call(long result, const char *text, const char *file, int line)
{
	check_that(result >= 0, text, file, line);
	return (int)result;
}

#define CHECK(condition) check_that((condition), #condition, __FILE__, __LINE__)
/* The call must succeed. Gives its result. */
#define MUST(call) check_call((call), #call, __FILE__, __LINE__)
#define FAILS(call, error) CHECK((call) < 0 && errno == (error))

int create(const char *name, int flags);
/* Shared and writable. */
char *map(int fd, size_t size);
/* Replaces the content of a file, which it creates if need be. */
void put(const char *path, const char *text);
bool has_text(const char *path, const char *text);
bool fd_has_text(int fd, const char *text);
struct stat status_of(const char *path);
struct stat fd_status(int fd);

/* Like fork, but the child dies with the parent. */
pid_t spawn(void);
/* The child must exit with 0. */
void reap(pid_t child);

/* Like preadv2 or pwritev2, but by io_submit. A process that has called it must not fork. */
ssize_t move_asynchronously(int fd, bool write, void *bytes, size_t size, off_t offset, int flags);

/* Returns a memfd that a transfer accepts, and maps it. */
int host_buffer(size_t size, char **bytes);
/* Moves bytes by the raw ioctl. Returns their count, or -1 with errno. */
ssize_t transfer(int fd, bool write, int buffer, uint64_t length, uint64_t offset);
/* Reads a short file by the raw ioctl on its directory. Returns 0 if it has that text, or its
 * errno. */
int read_by_name(int directory, const char *name, const char *text);

#endif
