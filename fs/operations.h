/* The table that libfuse calls. */
#ifndef GDSFS_FS_OPERATIONS_H
#define GDSFS_FS_OPERATIONS_H

#include "fs/mount.h"

extern const struct fuse_lowlevel_ops mount_operations;

#endif
