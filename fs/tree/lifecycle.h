/* Starts, tends and stops the passthrough filesystem. */
#ifndef GDSFS_TREE_LIFECYCLE_H
#define GDSFS_TREE_LIFECYCLE_H

#include "fs/base/mount.h"
#include "fs/calls/call.h"

#include <sys/stat.h>

/*
 * Sets mount->tree, for the O_PATH descriptor of the backing directory, which it takes. Open files
 * and the descriptor cache keep within `fd_budget`.
 */
int tree_create(struct mount *mount, int backing_fd, size_t fd_budget,
		void (*unpin)(struct mount *mount, const struct stat *file));
/* Answers the kernel's first request. */
void tree_negotiate(struct mount *mount, struct fuse_conn_info *connection);
/* Gives back descriptors and memory that are no longer of use. Call it every second. */
void tree_tidy(struct mount *mount);
/* Has the kernel write out stores to shared mappings. Call it while requests are still served. */
void tree_write_back(struct mount *mount);
/* Has those who wait for a lock answered. Call it once no more requests are taken. */
void tree_stop(struct mount *mount);
void tree_destroy(struct mount *mount);

/* The hooks of the same names in fs/calls/calls.h. */
void tree_hold(struct mount *mount, fuse_ino_t inode, struct ticket *ticket);
void tree_drop(struct mount *mount, fuse_ino_t inode);
bool tree_is_next_append(struct mount *mount, fuse_ino_t inode, uint64_t offset);
int tree_recall_root(struct mount *mount, enum root_query query, void *answer, size_t room);

#endif
