/* Reads a process's identity from /proc. */
#include "fs/status/process.h"

#include "engine/base/fd.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PID_BITS 22
#define START_TIME_FIELD 22

static int read_proc(pid_t pid, const char *file, char *text, size_t size)
{
	char path[sizeof("/proc/-2147483648/task/-2147483648/status")];

	/* The thread's own folder spares the kernel a sum over all threads. */
	snprintf(path, sizeof(path), "/proc/%d/task/%d/%s", pid, pid, file);
	return read_text(path, text, size);
}

static pid_t leader_of(pid_t thread)
{
	static const char label[] = "\nTgid:";
	char status[256];
	const char *line;

	if (thread <= 0 || read_proc(thread, "status", status, sizeof(status)) < 0)
		return 0;
	line = strstr(status, label);
	return line ? (pid_t)strtol(line + strlen(label), NULL, 10) : 0;
}

void process_of_thread(pid_t thread, struct process *process)
{
	pid_t pid = leader_of(thread);
	const char *name, *field;
	char stat[512];

	*process = (struct process){.name = "?"};
	if (pid <= 0 || read_proc(pid, "stat", stat, sizeof(stat)) < 0)
		return;
	/* The name is the second field, and may itself hold spaces and parentheses. */
	name = strchr(stat, '(');
	field = strrchr(stat, ')');
	if (!name || !field)
		return;
	snprintf(process->name, sizeof(process->name), "%.*s", (int)(field - name - 1), name + 1);
	for (int number = 2; field && number < START_TIME_FIELD; number++)
		field = strchr(field + 1, ' ');
	process->pid = pid;
	process->id = (field ? strtoull(field, NULL, 10) : 0) << PID_BITS | (uint64_t)pid;
}
