/* Starts gdsfs-worker with a fixed environment, in its caller's cgroup if that is asked for. */
#include "engine/base/fd.h"
#include "fs/transfer/workers.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>

#define ENVIRONMENT_MAX 128

/* A worker gets these from the daemon, and nothing from its caller. */
static const char *const inherited[] = {
	"LD_LIBRARY_PATH=*", "CUDA_*", "CUFILE_*", "NVTX_*", "?SAN_OPTIONS=*", "UBSAN_OPTIONS=*",
};

static void choose_environment(char *chosen[ENVIRONMENT_MAX])
{
	size_t count = 0;

	/* It runs no kernel, and must leave no file in a home directory. */
	chosen[count++] = "CUDA_CACHE_DISABLE=1";
	for (char **variable = environ; *variable; variable++)
		for (size_t i = 0; i < ARRAY_SIZE(inherited); i++)
			if (count < ENVIRONMENT_MAX - 1 && fnmatch(inherited[i], *variable, 0) == 0)
				chosen[count++] = *variable;
	chosen[count] = NULL;
}

static int run_program(int program_fd, int socket, pid_t *pid)
{
	char *arguments[] = {"gdsfs-worker", NULL}, *environment[ENVIRONMENT_MAX];
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none, all;
	int error;

	choose_environment(environment);
	sigemptyset(&none);
	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &all);
	/* In its own session, so that Ctrl-C on a mount in the foreground reaches gdsfsd alone. */
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
						      POSIX_SPAWN_SETSID);
	posix_spawn_file_actions_init(&actions);
	error = posix_spawn_file_actions_adddup2(&actions, socket, WORKER_SOCKET_FD);
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO && !error; fd++)
		error = posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
	if (!error)
		error = posix_spawn(pid, fd_path(program_fd).text, &actions, &attributes, arguments,
				    environment);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return -error;
}

static int join_one(const char *hierarchy, const char *cgroup, pid_t pid)
{
	char path[PATH_MAX];
	int fd, error;

	if (snprintf(path, sizeof(path), "/sys/fs/cgroup/%s%s/cgroup.procs", hierarchy, cgroup) >=
	    (int)sizeof(path))
		return -ENAMETOOLONG;
	fd = open(path, O_WRONLY | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	error = dprintf(fd, "%d\n", pid) < 0 ? -errno : 0;
	close(fd);
	return error;
}

/* `cgroups` is the text of the caller's /proc/PID/cgroup. Returns the first error. */
static int join_cgroups(const char *cgroups, pid_t pid)
{
	char *copy = strdup(cgroups), *rest = copy;
	int first_error = copy ? 0 : -ENOMEM;

	while (rest) {
		char *path = strsep(&rest, "\n"), *hierarchy;
		int error;

		strsep(&path, ":");
		hierarchy = strsep(&path, ":");
		if (!path)
			continue;
		if (strncmp(hierarchy, "name=", 5) == 0)
			hierarchy += 5;
		/* A cgroup outside the daemon's own cgroup namespace cannot be named. */
		error = strncmp(path, "/..", 3) == 0 ? -EXDEV : join_one(hierarchy, path, pid);
		if (error == -ENOENT && !*hierarchy)
			error = join_one("unified", path, pid);
		if (!first_error)
			first_error = error;
	}
	free(copy);
	return first_error;
}

int worker_spawn(struct transfers *service, const struct worker *worker, pid_t *pid, int *socket)
{
	int pair[2], error;

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return -errno;
	error = run_program(service->worker_program_fd, pair[1], pid);
	close(pair[1]);
	if (error) {
		close(pair[0]);
		return error;
	}
	error = worker->cgroup ? join_cgroups(worker->cgroup, *pid) : 0;
	if (error)
		log_event(service->mount->log, LOG_WARNING, worker->user->uid,
			  "worker %d could not be placed in its caller's cgroup: %s", *pid,
			  strerror(-error));
	/* If this fails, the worker is gone, and the supervisor will find it so. */
	message_send(pair[0], worker->hello, sizeof(*worker->hello), NULL, 0, MSG_DONTWAIT);
	*socket = pair[0];
	return 0;
}
