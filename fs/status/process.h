/* Names the process to which a thread belongs. */
#ifndef GDSFS_STATUS_PROCESS_H
#define GDSFS_STATUS_PROCESS_H

#include <stdint.h>
#include <sys/types.h>

struct process {
	uint64_t id; /* from its pid and start time, so that a later owner of the pid differs */
	pid_t pid;
	char name[16];
};

/* For a thread that is gone or out of sight, the id and the pid are 0 and the name is "?". */
void process_of_thread(pid_t thread, struct process *process);

#endif
