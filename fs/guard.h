/*
 * A child that outlives a killed daemon, in case that cannot die. A thread that has asked the
 * kernel to drop cached pages waits, past SIGKILL, for writes that only the daemon could serve. It
 * keeps /dev/fuse open, so every caller would hang too, until the connection is aborted.
 */
#ifndef GDSFS_FS_GUARD_H
#define GDSFS_FS_GUARD_H

#include "fs/base/mount.h"

/* Call it from the main thread once mounted, before there is another. Returns a pid or -errno. */
pid_t guard_start(const struct mount *mount);
/* Takes a failure of guard_start too. */
void guard_stop(pid_t guard);
/*
 * Has the guard call unmount_if_on_top, and returns whether that is done. libfuse closes the device
 * to unmount, so in the daemon a late reply could go to whichever file takes its number.
 */
bool guard_unmount(pid_t guard, const struct mount *mount);

#endif
