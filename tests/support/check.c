/* Reports failed checks, and keeps what a case has to clean up. */
#include "tests/support/check.h"

#include "engine/base/fd.h"

#include <glob.h>
#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define POLL_US 2000

struct deferred {
	void (*release)(void *);
	void *argument;
	struct deferred *earlier;
};

static _Atomic(struct deferred *) last_deferred;
static _Thread_local char current_note[256];

void note(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(current_note, sizeof(current_note), format, arguments);
	va_end(arguments);
}

void fail_at(const char *file, int line, const char *format, ...)
{
	char message[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	dprintf(STDERR_FILENO, "%s:%d: %s%s%s\n", file, line, message, *current_note ? "; at " : "",
		current_note);
	_exit(1);
}

void check_equal(const char *file, int line, const char *what, int64_t actual, int64_t expected)
{
	if (actual != expected)
		fail_at(file, line, "%s is %" PRId64 ", not %" PRId64, what, actual, expected);
}

static const char *error_name(int64_t error)
{
	const char *name = llabs(error) < 4096 ? strerrorname_np((int)llabs(error)) : NULL;

	return name ? name : "a count";
}

void check_error(const char *file, int line, const char *what, int64_t actual, int64_t expected)
{
	if (actual != expected)
		fail_at(file, line, "%s is %" PRId64 " (%s), not %" PRId64 " (%s)", what, actual,
			error_name(actual), expected, error_name(expected));
}

bool poll_again(uint64_t deadline_ns)
{
	if (now_ns() > deadline_ns)
		return false;
	usleep(POLL_US);
	return true;
}

void defer(void (*release)(void *), void *argument)
{
	struct deferred *entry = malloc(sizeof(*entry));

	expect(entry);
	*entry = (struct deferred){release, argument, NULL};
	entry->earlier = atomic_exchange(&last_deferred, entry);
}

void run_deferred(void)
{
	for (struct deferred *entry; (entry = last_deferred); free(entry)) {
		last_deferred = entry->earlier;
		entry->release(entry->argument);
	}
}

void *scratch_memory(size_t size)
{
	void *memory = calloc(1, max_u64(size, 1));

	expect(memory);
	defer(free, memory);
	return memory;
}

static void close_scratch_fd(void *fd)
{
	close((int)(intptr_t)fd);
}

int scratch_fd(int fd)
{
	expect_success(fd);
	defer(close_scratch_fd, (void *)(intptr_t)fd);
	return fd;
}

struct member {
	pthread_t thread;
	void (*run)(void *argument, unsigned int index);
	void *argument;
	unsigned int index;
};

static void *run_member(void *argument)
{
	const struct member *member = argument;

	member->run(member->argument, member->index);
	return NULL;
}

void in_threads(unsigned int count, void (*run)(void *argument, unsigned int index), void *argument)
{
	struct member *members = scratch_memory(count * sizeof(*members));

	for (unsigned int i = 0; i < count; i++) {
		members[i] = (struct member){.run = run, .argument = argument, .index = i};
		expect_error(pthread_create(&members[i].thread, NULL, run_member, &members[i]), 0);
	}
	for (unsigned int i = 0; i < count; i++)
		pthread_join(members[i].thread, NULL);
}

pid_t start_child(void (*run)(void *argument), void *argument)
{
	pid_t child = fork();

	expect_success(child);
	if (child)
		return child;
	run(argument);
	_exit(0);
}

void expect_child_passes(pid_t child)
{
	int status;

	expect_equal(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)), child);
	expect_equal(status, 0);
}

void kill_child(pid_t child)
{
	expect_success(kill(child, SIGKILL));
	expect_equal(waitpid(child, NULL, 0), child);
}

bool is_gone(pid_t pid)
{
	struct pollfd process = {.fd = (int)syscall(SYS_pidfd_open, pid, 0), .events = POLLIN};
	bool gone = process.fd < 0 || poll(&process, 1, 0) > 0;

	close_fd(&process.fd);
	return gone;
}

bool on_real_gpu(void)
{
	const char *text = getenv("GDSFS_TEST_GPU");

	return text && *text;
}

static bool has_running_thread(pid_t pid)
{
	char pattern[64], text[512];
	bool running = false;
	glob_t threads;

	snprintf(pattern, sizeof(pattern), "/proc/%d/task/*/stat", pid);
	expect_equal(glob(pattern, 0, NULL, &threads), 0);
	for (size_t i = 0; i < threads.gl_pathc; i++)
		if (read_text(threads.gl_pathv[i], text, sizeof(text)) > 0)
			running |= !strstr(text, ") T ");
	globfree(&threads);
	return running;
}

void stop_process(pid_t pid)
{
	expect(pid > 0);
	expect_success(kill(pid, SIGSTOP));
	expect_soon(!has_running_thread(pid));
}
