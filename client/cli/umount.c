/* gdsfs umount: by the system call where that is allowed, else through fusermount3. */
#include "client/cli/cli.h"
#include "client/cli/mounts.h"

#include <errno.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/vfs.h>

static bool is_dead(const char *mountpoint)
{
	struct statfs status;

	return statfs(mountpoint, &status) < 0 && (errno == ENOTCONN || errno == ECONNABORTED);
}

/* Nothing serves the files that keep a dead mount busy, so it is always detached. */
static int unmount(const char *mountpoint, bool lazy)
{
	int error = umount2(mountpoint, UMOUNT_NOFOLLOW | (lazy ? MNT_DETACH : 0)) < 0 ? errno : 0;

	if (error == EBUSY && is_dead(mountpoint))
		error = umount2(mountpoint, UMOUNT_NOFOLLOW | MNT_DETACH) < 0 ? errno : 0;
	if (error == EBUSY)
		return fail(
			"%s is busy; end what 'fuser -vm' shows there, or detach it with --lazy",
			mountpoint);
	if (error != EPERM)
		return error ? fail("%s: %s", mountpoint, strerror(error)) : 0;

	execlp("fusermount3", "fusermount3", lazy || is_dead(mountpoint) ? "-uz" : "-u", "--",
	       mountpoint, NULL);
	return fail("fusermount3: %s; install the package fuse3, or unmount as root",
		    strerror(errno));
}

int command_umount(int argc, char **argv)
{
	static const struct option options[] = {{"lazy", no_argument, NULL, 'l'}, {0}};
	struct mount_entry entry;
	bool lazy = false;
	int option;

	while ((option = next_option(argc, argv, options)) != -1) {
		if (option != 'l')
			return EXIT_USAGE;
		lazy = true;
	}
	if (argc - optind != 1)
		return usage_error(argv[0], "umount takes one mountpoint");
	if (find_gdsfs_mount(argv[optind], &entry))
		return EXIT_FAILURE;
	if (!entry.is_mountpoint)
		return fail("%s is not a mountpoint; it lies under %s", argv[optind],
			    entry.mountpoint);
	return unmount(entry.mountpoint, lazy);
}
