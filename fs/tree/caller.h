/* Learns who made a request, and acts with their rights. */
#ifndef GDSFS_TREE_CALLER_H
#define GDSFS_TREE_CALLER_H

#include "fs/mount.h"

#include <stddef.h>

struct caller {
	uid_t uid;
	gid_t gid;
	pid_t thread;  /* 0 outside the daemon's pid namespace */
	pid_t process; /* likewise */
	size_t group_count;
	gid_t *groups;
};

/* Fills in every field, or returns -errno if the groups cannot be learnt. */
int caller_identify(fuse_req_t request, struct caller *caller);
void caller_release(struct caller *caller);

/* Until caller_leave, this thread opens files with exactly the caller's rights. */
int caller_enter(struct mount *mount, const struct caller *caller);
void caller_leave(struct mount *mount);

#endif
