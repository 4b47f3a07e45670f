/* Aborts the connection of a daemon that has been killed but is stuck in the kernel. */
#include "fs/guard.h"

#include "engine/base/util.h"
#include "fs/attach.h"
#include "fs/process.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define DYING_NS NS_PER_S
#define UNMOUNT_PATIENCE_NS (2 * NS_PER_S)
#define DEATH_SIGNAL SIGUSR1
#define UNMOUNT_SIGNAL SIGUSR2

static bool has_exited(pid_t daemon)
{
	uint64_t deadline = now_ns() + DYING_NS;

	while (getppid() == daemon && now_ns() < deadline)
		usleep(5000);
	return getppid() != daemon;
}

/* In a child, because the guard still needs the descriptor. */
static void start_unmount(const struct mount *mount)
{
	if (fork() != 0)
		return;
	unmount_if_on_top(mount);
	_exit(0);
}

/*
 * The signal comes when the daemon's main thread ends, whatever the others do. The guard keeps the
 * daemon's /dev/fuse, by which it can tell its own mount from a later one with the same number.
 */
static _Noreturn void watch(const struct mount *mount, pid_t daemon)
{
	sigset_t signals;
	siginfo_t info;

	sigemptyset(&signals);
	sigaddset(&signals, DEATH_SIGNAL);
	sigaddset(&signals, UNMOUNT_SIGNAL);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	prctl(PR_SET_PDEATHSIG, DEATH_SIGNAL);
	prctl(PR_SET_NAME, "gdsfs-guard");
	setsid();
	process_close_from(0, fuse_session_fd(mount->session));
	while (getppid() == daemon) {
		if (sigwaitinfo(&signals, &info) < 0 || info.si_pid != daemon)
			continue;
		if (info.si_signo == DEATH_SIGNAL)
			break;
		start_unmount(mount);
	}
	if (!has_exited(daemon))
		abort_connection(mount);
	_exit(0);
}

pid_t guard_start(const struct mount *mount)
{
	pid_t daemon = getpid(), guard;
	int fds[2];
	char none;

	if (pipe2(fds, O_CLOEXEC) < 0)
		return -errno;
	guard = fork();
	if (guard == 0)
		watch(mount, daemon);
	if (guard < 0)
		guard = -errno;
	/* The pipe ends when the guard has let go of the daemon's descriptors. */
	close(fds[1]);
	while (read(fds[0], &none, 1) < 0 && errno == EINTR)
		continue;
	close(fds[0]);
	return guard;
}

bool guard_unmount(pid_t guard, const struct mount *mount)
{
	uint64_t deadline = now_ns() + UNMOUNT_PATIENCE_NS;

	if (!mount->device || kill(guard, UNMOUNT_SIGNAL) < 0)
		return false;
	while (device_at(mount->mountpoint) == mount->device) {
		if (now_ns() > deadline)
			return false;
		usleep(5000);
	}
	return true;
}

void guard_stop(pid_t guard)
{
	if (guard <= 0)
		return;
	kill(guard, SIGKILL);
	waitpid(guard, NULL, 0);
}
