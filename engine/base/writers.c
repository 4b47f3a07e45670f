/* Knows the filesystems whose times show every store, and finds writers by a lease. */
#include "engine/base/writers.h"

#include "engine/base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <sys/vfs.h>

bool stores_set_times(int fd)
{
	static const uint32_t known[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
					 F2FS_SUPER_MAGIC};
	struct statfs info = {0};

	fstatfs(fd, &info);
	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		if ((uint32_t)info.f_type == known[i])
			return true;
	return false;
}

int lease_against_writers(int fd)
{
	/* A writer's open sends a signal. SIGIO would end the process, and this one is ignored. */
	if (fcntl(fd, F_SETSIG, SIGWINCH) == 0 && fcntl(fd, F_SETLEASE, F_RDLCK) == 0)
		return 0;
	return errno == EAGAIN ? -ETXTBSY : -errno;
}
