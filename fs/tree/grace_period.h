/* Waits until threads are past a short stretch of kernel code in which they do not sleep. */
#ifndef GDSFS_TREE_GRACE_PERIOD_H
#define GDSFS_TREE_GRACE_PERIOD_H

#include <stdbool.h>
#include <sys/types.h>

/*
 * Returns once each of the threads has slept, ended or run for a while. It waits for a second at
 * the most, but for those of `user` and of the daemon's own. 0 stands for one outside the pid
 * namespace. `and_all_others` adds every thread in /proc.
 */
void grace_period_await(const pid_t *threads, size_t count, bool and_all_others, uid_t user);

#endif
