/* The checks of gdsfs doctor on what mounting needs: FUSE, its helper, the daemon, the limits. */
#include "client/cli/doctor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#define FUSE_CONF "/etc/fuse.conf"

static bool has_capability(int capability)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct data[_LINUX_CAPABILITY_U32S_3] = {0};

	return syscall(SYS_capget, &header, data) == 0 &&
	       (data[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability));
}

static bool is_at_least(const char *version, long major, long minor)
{
	char *rest;
	long found = strtol(version, &rest, 10);

	return found > major || (found == major && *rest && strtol(rest + 1, NULL, 10) >= minor);
}

static void examine_device(struct report *report)
{
	int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);

	if (fd < 0 && errno == EACCES)
		report_lacks(report, "fuse", "run 'chmod 666 /dev/fuse' as root, or mount as root",
			     "/dev/fuse is closed to this user");
	else if (fd < 0)
		report_lacks(
			report, "fuse",
			"run 'modprobe fuse'; give a container a bind mount of the host's gdsfs "
			"mount, or --device /dev/fuse",
			"/dev/fuse: %s", strerror(errno));
	else if (geteuid() == 0 && !has_capability(CAP_SYS_ADMIN))
		report_lacks(report, "fuse",
			     "give the container a bind mount of the host's gdsfs mount, or "
			     "--cap-add SYS_ADMIN",
			     "/dev/fuse opens, but root lacks CAP_SYS_ADMIN and cannot mount");
	else
		report_works(report, "fuse", "/dev/fuse opens");
	close_fd(&fd);
}

static bool find_program(const char *name, char path[PATH_MAX])
{
	for (const char *folder = getenv("PATH") ?: "/usr/bin"; *folder;) {
		int length = (int)strcspn(folder, ":");

		if (snprintf(path, PATH_MAX, "%.*s/%s", length, folder, name) < PATH_MAX &&
		    access(path, X_OK) == 0)
			return true;
		folder += length + (folder[length] == ':');
	}
	return false;
}

static void examine_fusermount(struct report *report)
{
	char path[PATH_MAX] = "/usr/bin/fusermount3";
	struct statvfs filesystem;
	struct stat status;

	/* libfuse looks in this order. */
	if (access(path, X_OK) < 0 && !find_program("fusermount3", path))
		report_lacks(report, "fusermount3", "install the package fuse3",
			     "not found, so only root can mount");
	else if (stat(path, &status) < 0 || !(status.st_mode & S_ISUID) || status.st_uid != 0 ||
		 (statvfs(path, &filesystem) == 0 && (filesystem.f_flag & ST_NOSUID)))
		report_lacks(report, "fusermount3", "install the system's package fuse3",
			     "%s is not setuid root, so only root can mount", path);
	else if (access("/etc/mtab", F_OK) < 0)
		report_lacks(report, "fusermount3",
			     "run 'ln -s ../proc/self/mounts /etc/mtab' as root",
			     "/etc/mtab is missing, so ordinary users cannot unmount");
	else
		report_works(report, "fusermount3", "%s lets ordinary users mount", path);
}

static bool users_may_share(void)
{
	FILE *file = fopen(FUSE_CONF, "re");
	char line[256];
	bool found = false;

	if (!file)
		return false;
	while (!found && fgets(line, sizeof(line), file)) {
		char *rest, *word = strtok_r(line, " \t\r\n", &rest);

		found = word && strcmp(word, "user_allow_other") == 0;
	}
	fclose(file);
	return found;
}

static void examine_sharing(struct report *report)
{
	if (users_may_share())
		report_works(report, "user_allow_other",
			     "ordinary users may mount with allow_other");
	else if (geteuid() == 0)
		report_works(report, "user_allow_other", "not set, and root does not need it");
	else
		report_lacks(
			report, "user_allow_other",
			"to share a mount, have root make it, or add the line user_allow_other "
			"to " FUSE_CONF,
			"a mount of yours is closed to other users, root and containers");
}

/* Leaves `text` empty if the daemon does not run. */
static void ask_version(char *daemon, char *text, size_t size)
{
	char *arguments[] = {daemon, "--version", NULL};
	posix_spawn_file_actions_t actions;
	ssize_t length = 0;
	int ends[2], error;
	pid_t pid;

	*text = '\0';
	if (pipe2(ends, O_CLOEXEC) < 0)
		return;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
	error = posix_spawn(&pid, daemon, &actions, NULL, arguments, environ);
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	if (!error) {
		waitpid(pid, NULL, 0);
		length = read(ends[0], text, size - 1);
	}
	close(ends[0]);
	text[length > 0 ? length : 0] = '\0';
	text[strcspn(text, "\n")] = '\0';
}

static void examine_passthrough(struct report *report, const char *libfuse)
{
	const char *const loss = "so read and mmap go through the daemon, slower and cached twice; "
				 "transfers lose nothing";
	struct utsname kernel;

	uname(&kernel);
	if (!is_at_least(kernel.release, 6, 9))
		report_lacks(report, "passthrough", "use Linux 6.9 or later",
			     "Linux %s has none, %s", kernel.release, loss);
	else if (!is_at_least(libfuse, 3, 17))
		report_lacks(report, "passthrough",
			     "build with libfuse 3.17 or later, which 'make setup' fetches if "
			     "micromamba, mamba or conda is on the PATH",
			     "libfuse %s has none, %s", libfuse, loss);
	else if (!has_capability(CAP_SYS_ADMIN))
		report_lacks(report, "passthrough", "have root mount, with -o allow_other",
			     "a mount of yours lacks the CAP_SYS_ADMIN for it, %s", loss);
	else
		report_works(report, "passthrough", "Linux %s and libfuse %s are recent enough",
			     kernel.release, libfuse);
}

static void examine_daemon(struct report *report)
{
	char daemon[PATH_MAX], version[512];
	const char *libfuse;

	if (installed_path("libexec/gdsfs/gdsfsd", daemon)) {
		report_lacks(
			report, "daemon", "to mount, install gdsfs by 'make install' or its .deb",
			"this copy has no gdsfsd; it works in process, and on existing mounts");
		return;
	}
	ask_version(daemon, version, sizeof(version));
	libfuse = strstr(version, ", libfuse ");
	if (!libfuse) {
		report_lacks(report, "daemon",
			     "install the libraries that it needs, or build it anew",
			     "%s does not run: %s", daemon, version);
		return;
	}
	report_works(report, "daemon", "%s", version);
	examine_passthrough(report, libfuse + strlen(", libfuse "));
}

static void examine_memlock(struct report *report)
{
	struct rlimit limit = {0};

	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (limit.rlim_max == RLIM_INFINITY || has_capability(CAP_IPC_LOCK))
		report_works(report, "memlock", "no limit binds this user");
	else if (limit.rlim_max >= GIB)
		report_works(report, "memlock", "%s", format_size(limit.rlim_max).text);
	else
		report_lacks(
			report, "memlock",
			"raise memlock in /etc/security/limits.conf, or have root mount",
			"%s, so 'gdsfs pin' can lock little on a mount of yours; transfers work",
			format_size(limit.rlim_max).text);
}

void examine_machine(struct report *report)
{
	examine_device(report);
	examine_fusermount(report);
	examine_sharing(report);
	examine_daemon(report);
	examine_memlock(report);
}
