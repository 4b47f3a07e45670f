/*
 * How gdsfsd shows that it still holds its backing directory, in a way that needs no request to the
 * mount: a shared lock on /dev/fuse, at the offset of the mount's device number.
 */
#ifndef GDSFS_BASE_PRESENCE_H
#define GDSFS_BASE_PRESENCE_H

#include <fcntl.h>
#include <sys/types.h>

static inline struct flock presence_lock(dev_t device, short type)
{
	return (struct flock){.l_type = type, .l_start = (off_t)device, .l_len = 1};
}

#endif
