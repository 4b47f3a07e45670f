/* The mount that the bats suite has made: its paths, counters and processes. */
#ifndef GDSFS_SUPPORT_MOUNT_H
#define GDSFS_SUPPORT_MOUNT_H

#include "tests/support/check.h"

#include <gdsfs/ioctl.h>

/* $MNT and $BACKING. */
const char *mount_path(void);
const char *backing_path(void);
/* A descriptor of the mount's root, for the whole process. */
int mount_root(void);

/* Its value in .gdsfs/stats. */
uint64_t counter(const char *name);
/* The caller's worker, or 0. */
pid_t worker_pid(void);
/* Waits until the mount has noticed. */
void kill_worker(void);
/* $DAEMON_PID. */
pid_t daemon_pid(void);
unsigned int count_descriptors(pid_t pid);
/* A number from /proc/PID/status, such as "Threads" or "VmRSS". */
uint64_t process_status(pid_t pid, const char *name);
/* Whether it maps a file whose name holds `text`; false if its maps cannot be read. */
bool process_maps(pid_t pid, const char *text);
bool has_gpudirect(void);

/* Makes and removes $FAULT_GATE, which suites give to the doubles as their _WHILE variable. */
void faults_on(void);
void faults_off(void);
/* For a fault of the form NAME@. The question turns it off. */
void faults_at(unsigned int call_number);
bool fault_has_struck(void);

#endif
