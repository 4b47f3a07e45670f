/* Checks that end the process when they fail, and the threads and children that tests start. */
#ifndef GDSFS_SUPPORT_CHECK_H
#define GDSFS_SUPPORT_CHECK_H

#include "engine/base/util.h"
#include "tests/support/random.h"

#include <errno.h>
#include <pthread.h>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED true
#else
#define SANITIZED false
#endif

_Noreturn void fail_at(const char *file, int line, const char *format, ...) PRINTF_LIKE(3);
void check_equal(const char *file, int line, const char *what, int64_t actual, int64_t expected);
void check_error(const char *file, int line, const char *what, int64_t actual, int64_t expected);
/* Sleeps briefly, or returns false once `deadline_ns` has passed. */
bool poll_again(uint64_t deadline_ns);

#define fail(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define expect(condition) ((condition) ? (void)0 : fail("false: %s", #condition))
#define expect_equal(actual, expected) \
	check_equal(__FILE__, __LINE__, #actual, (int64_t)(actual), (int64_t)(expected))
/* The same for errno values of either sign, which it prints by name. */
#define expect_error(actual, expected) check_error(__FILE__, __LINE__, #actual, actual, expected)
/* For a system call. */
#define expect_success(call) expect_error((call) < 0 ? errno : 0, 0)

#define expect_within(seconds, condition)                                      \
	for (uint64_t deadline = now_ns() + (seconds)*NS_PER_S; !(condition);) \
	poll_again(deadline) ? (void)0 : fail("false for %d s: %s", seconds, #condition)
#define expect_soon(condition) expect_within(10, condition)

/* What this thread is trying, for a failure to print. */
void note(const char *format, ...) PRINTF_LIKE(1);

/* Runs `release` at the end of the case, in reverse order. Thread-safe. */
void defer(void (*release)(void *), void *argument);
void run_deferred(void);
/* Zeroed memory that lasts until the end of the case. */
void *scratch_memory(size_t size);
/* Closes `fd`, which must be valid, at the end of the case, and returns it. */
int scratch_fd(int fd);

/* Runs `count` threads at once, each with its index, and waits for them. */
void in_threads(unsigned int count, void (*run)(void *argument, unsigned int index),
		void *argument);
/* The child exits with status 0 when `run` returns. */
pid_t start_child(void (*run)(void *argument), void *argument);
void expect_child_passes(pid_t child);
void kill_child(pid_t child);
/* Returns once all its threads have stopped. */
void stop_process(pid_t pid);
/* Whether it has exited, reaped or not. */
bool is_gone(pid_t pid);

bool on_real_gpu(void);

#endif
