/* The threads that take requests from the kernel. Their number follows the load. */
#ifndef GDSFS_FS_LOOP_H
#define GDSFS_FS_LOOP_H

#include "fs/mount.h"

struct loop;

/*
 * Answers the kernel's first request, then starts to serve. When the filesystem is unmounted and
 * its last file closed, the process gets SIGTERM.
 */
int loop_start(struct mount *mount, unsigned int max_threads, struct loop **loop);
/* Ends the threads that were not needed since the last call. */
void loop_tidy(struct loop *loop);
/* Waits for the requests being served, and frees the loop. Takes NULL. */
void loop_stop(struct loop *loop);

#endif
