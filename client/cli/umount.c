/* gdsfs umount: by the system call where that is allowed, else through fusermount3. */
#include "client/cli/cli.h"
#include "client/cli/mounts.h"
#include "engine/base/presence.h"

#include <errno.h>
#include <spawn.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/vfs.h>
#include <sys/wait.h>

/* The daemon stays for longer if a bind mount or a container still has the filesystem. */
#define DAEMON_PATIENCE_NS (2 * NS_PER_S)

static bool is_dead(const char *mountpoint)
{
	struct statfs status;

	return statfs(mountpoint, &status) < 0 && (errno == ENOTCONN || errno == ECONNABORTED);
}

static int unmount_as_user(const char *mountpoint, bool lazy)
{
	char *words[] = {"fusermount3", lazy ? "-uz" : "-u", "--", (char *)mountpoint, NULL};
	int status;
	pid_t child;
	int error = posix_spawnp(&child, words[0], NULL, NULL, words, environ);

	if (error)
		return fail("fusermount3: %s; install the package fuse3, or unmount as root",
			    strerror(error));
	return waitpid(child, &status, 0) == child && status == 0 ? 0 : EXIT_FAILURE;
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

	return unmount_as_user(mountpoint, lazy || is_dead(mountpoint));
}

/* The kernel does not wait for the daemon, which keeps the backing filesystem busy until it ends.
 */
static void await_daemon(dev_t device)
{
	uint64_t deadline = now_ns() + DAEMON_PATIENCE_NS;
	int fd = open("/dev/fuse", O_RDONLY | O_CLOEXEC);

	while (fd >= 0 && now_ns() < deadline) {
		struct flock lock = presence_lock(device, F_WRLCK);

		if (fcntl(fd, F_OFD_GETLK, &lock) < 0 || lock.l_type == F_UNLCK)
			break;
		usleep(1000);
	}
	close_fd(&fd);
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
	if (unmount(entry.mountpoint, lazy))
		return EXIT_FAILURE;
	if (!lazy)
		await_daemon(entry.device);
	return 0;
}
