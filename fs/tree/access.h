/* What the rest of gdsfsd may ask of the passthrough filesystem. */
#ifndef GDSFS_TREE_ACCESS_H
#define GDSFS_TREE_ACCESS_H

#include "fs/mount.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

/* An open file or directory of the backing tree. It lasts until the kernel releases it. */
struct handle {
	int fd;	   /* the backing file, which may carry locks and passthrough */
	int flags; /* as the application opened it */
	bool is_directory;
	bool passthrough;
};

/* Valid for a file or a directory, but not for the virtual ones. */
static inline struct handle *handle_of(const struct fuse_file_info *info)
{
	return (struct handle *)(uintptr_t)info->fh;
}

/* Returns a new O_PATH descriptor of the backing inode, or -errno. Call it as the daemon. */
int tree_open_path(struct mount *mount, fuse_ino_t inode);
/* Writes a path of the inode from the mount's root, starting with "/". Returns 0 or -errno. */
int tree_path(struct mount *mount, fuse_ino_t inode, char *path, size_t size);
/* Whether the kernel may hold stores to a shared mapping that the backing file has not seen. */
bool tree_may_be_dirty(struct mount *mount, fuse_ino_t inode);
/* The inode of a backing file if that holds for it, else 0. Nearly free when it holds for none. */
fuse_ino_t tree_dirty_inode(struct mount *mount, const struct stat *backing);
/*
 * Tells the kernel that a write behind its back, up to `end`, may have made the file longer.
 * Invalidating does not, and mmap, sendfile and copy_file_range go by the size that it has. Call it
 * as the daemon, just before fuse_lowlevel_notify_inval_inode; it can block as that does.
 */
void tree_extend(struct mount *mount, fuse_ino_t inode, uint64_t end);
/* Names the backing inode for good, whereas the number of a forgotten inode is used again. */
uint64_t tree_identity(struct mount *mount, fuse_ino_t inode);
/* Writes why kernel passthrough is not in use, and returns false; or returns true. */
bool tree_has_passthrough(struct mount *mount, char *why_not, size_t size);

#endif
