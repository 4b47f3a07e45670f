/* Follows the progress of threads in /proc. */
#include "fs/tree/grace_period.h"

#include "engine/base/proc.h"
#include "engine/base/util.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

/*
 * A thread's CPU time lags by up to a tick, which is 10 ms at most. It can also include interrupts,
 * and time that a hypervisor took.
 */
#define ENOUGH_CPU_NS (20 * NS_PER_MS)
#define PATIENCE_NS NS_PER_S
/* After that, any lag is CPU time that it has had meanwhile. */
#define LATE_CPU_NS NS_PER_MS
#define FIRST_PAUSE_US 20
#define LONGEST_PAUSE_US 2000

struct runner {
	pid_t thread;
	uid_t user;
	uint64_t sleeps, cpu_ns;
};

struct runners {
	struct runner *items;
	size_t count, room;
};

/* Where /proc does not tell, all the time that passes must count. */
static uint64_t cpu_time(pid_t thread)
{
	int fd = open(proc_path(thread, "schedstat").text, O_RDONLY | O_CLOEXEC);
	char text[32] = "";
	bool is_known = fd >= 0 && read(fd, text, sizeof(text) - 1) > 0;

	close_fd(&fd);
	return is_known ? strtoull(text, NULL, 10) : now_ns();
}

/*
 * Returns whether the thread may be running, or waiting for a CPU. It does not read "stat", which
 * waits for an execve, and that may be waiting for the daemon.
 */
static bool look_at(pid_t thread, struct runner *runner)
{
	char small[STATUS_SIZE], *status = status_read(thread, small);
	const char *state, *sleeps;
	bool runs;

	*runner = (struct runner){.thread = thread, .user = (uid_t)-1};
	if (!status) {
		runner->cpu_ns = now_ns();
		return !thread || getpgid(thread) >= 0;
	}
	state = status_field(status, "State");
	sleeps = status_field(status, "voluntary_ctxt_switches");
	runs = state && state[strspn(state, " \t")] == 'R';
	if (runs) {
		runner->user = status_filesystem_id(status, "Uid");
		runner->sleeps = sleeps ? strtoull(sleeps, NULL, 10) : 0;
		runner->cpu_ns = cpu_time(thread);
	}
	if (status != small)
		free(status);
	return runs;
}

static void add_if_running(struct runners *runners, pid_t thread)
{
	struct runner runner, *items;

	if (!look_at(thread, &runner))
		return;
	if (runners->count == runners->room) {
		runners->room = 2 * runners->room + 16;
		while (!(items = reallocarray(runners->items, runners->room, sizeof(*items))))
			await_memory();
		runners->items = items;
	}
	runners->items[runners->count++] = runner;
}

static void for_each_id(const char *path, void (*visit)(struct runners *runners, pid_t id),
			struct runners *runners)
{
	DIR *directory = opendir(path);
	const struct dirent *entry;

	if (!directory)
		return;
	while ((entry = readdir(directory))) {
		pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);

		if (id > 0)
			visit(runners, id);
	}
	closedir(directory);
}

static void add_process(struct runners *runners, pid_t process)
{
	if (process != getpid())
		for_each_id(proc_path(process, "task").text, add_if_running, runners);
}

static bool has_moved_on(const struct runner *before, uint64_t enough_cpu_ns)
{
	struct runner now;

	return !look_at(before->thread, &now) || now.sleeps != before->sleeps ||
	       now.cpu_ns - before->cpu_ns >= enough_cpu_ns;
}

static void await_runners(struct runners *runners, uint64_t enough_cpu_ns, uint64_t deadline_ns)
{
	unsigned int pause_us = FIRST_PAUSE_US;

	while (runners->count && now_ns() < deadline_ns) {
		usleep(pause_us);
		pause_us = (unsigned int)min_u64(UINT64_C(2) * pause_us, LONGEST_PAUSE_US);
		while (runners->count &&
		       has_moved_on(&runners->items[runners->count - 1], enough_cpu_ns))
			runners->count--;
	}
}

/* Any user can starve a thread for minutes, and must not hold up the appends of others by that. */
static void keep_starved(struct runners *runners, uid_t user)
{
	size_t count = runners->count;

	runners->count = 0;
	for (size_t i = 0; i < count; i++)
		if ((runners->items[i].user == user || runners->items[i].user == geteuid()) &&
		    !has_moved_on(&runners->items[i], ENOUGH_CPU_NS))
			add_if_running(runners, runners->items[i].thread);
}

void grace_period_await(const pid_t *threads, size_t count, bool and_all_others, uid_t user)
{
	struct runners runners = {0};
	bool can_see = proc_is_ours();

	for (size_t i = 0; i < count; i++)
		add_if_running(&runners, can_see ? threads[i] : 0);
	if (and_all_others && can_see)
		for_each_id("/proc", add_process, &runners);
	await_runners(&runners, ENOUGH_CPU_NS, now_ns() + PATIENCE_NS);
	keep_starved(&runners, user);
	await_runners(&runners, LATE_CPU_NS, UINT64_MAX);
	free(runners.items);
}
