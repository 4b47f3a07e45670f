/*
 * Of all appends, only one by ioctl runs outside the kernel's lock on the inode. An append by
 * RWF_APPEND that comes meanwhile is aimed at the old end, and FUSE sends it as a plain write. So
 * an append by ioctl has the file to itself, and its bytes stay known until no such write is left.
 */
#ifndef GDSFS_TREE_IOCTL_APPENDS_H
#define GDSFS_TREE_IOCTL_APPENDS_H

#include "fs/tree/change.h"

static inline bool is_ioctl_append(const struct change *change)
{
	return change->kind == CHANGE_TRANSFER && span_is_empty(change->claimed);
}

/* Call it when it is the change's turn, with the lock of the cache, which it drops meanwhile. */
void ioctl_appends_delimit(struct change *change);
/* Whether an earlier one, which has yet to return, has appended the byte. */
bool ioctl_appends_cover(const struct change *change, uint64_t offset);
/* Call it once the kernel has the new size. Waits for the writes that may have taken the old. */
void ioctl_append_await_writers(const struct change *change);

#endif
