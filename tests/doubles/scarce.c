/*
 * Linked into copies of the daemon, the worker and the library by ld --wrap, so that their own
 * allocations fail at random, with those of what they link statically.
 */
#include "tests/doubles/fault.h"

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

/* The process id counts, or each new worker would fail where the last one did. */
static bool is_refused(void)
{
	const char *gate = getenv("CUDA_DOUBLE_WHILE");
	uint64_t one_in = setting_number("CUDA_DOUBLE_SCARCE", 0);
	int saved = errno;
	bool refused = one_in && gate && access(gate, F_OK) == 0 &&
		       (next_random() * (2 * (uint64_t)getpid() + 1) >> 32) % one_in == 0;

	errno = refused ? ENOMEM : saved;
	return refused;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses): the linker's names */
#define WRAP(type, name, failure, parameters, arguments)                   \
	type __real_##name parameters;                                     \
	type __wrap_##name parameters;                                     \
	type __wrap_##name parameters                                      \
	{                                                                  \
		return is_refused() ? (failure) : __real_##name arguments; \
	}

/* clang-format off */
WRAP(void *, malloc, NULL, (size_t size), (size))
WRAP(void *, calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, NULL, (void *old, size_t size), (old, size))
WRAP(void *, reallocarray, NULL, (void *old, size_t count, size_t size), (old, count, size))
WRAP(void *, aligned_alloc, NULL, (size_t alignment, size_t size), (alignment, size))
WRAP(int, posix_memalign, ENOMEM, (void **made, size_t alignment, size_t size),
     (made, alignment, size))
WRAP(char *, strdup, NULL, (const char *text), (text))
WRAP(char *, strndup, NULL, (const char *text, size_t most), (text, most))
WRAP(FILE *, open_memstream, NULL, (char **text, size_t *length), (text, length))
WRAP(DIR *, fdopendir, NULL, (int fd), (fd))
WRAP(void *, mmap64, MAP_FAILED,
     (void *at, size_t length, int protection, int flags, int fd, off_t offset),
     (at, length, protection, flags, fd, offset))
WRAP(int, pthread_create, EAGAIN,
     (pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *), void *argument),
     (thread, how, run, argument))
/* clang-format on */
/* NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses) */
