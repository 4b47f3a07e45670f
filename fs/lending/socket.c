/* Takes a caller's socket from its process, or connects to it, and checks where it leads. */
#include "fs/lending/socket.h"

#include "engine/base/fd.h"
#include "engine/base/message.h"
#include "engine/base/proc.h"
#include "engine/base/util.h"

#include <errno.h>
#include <linux/sockios.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#ifndef SYS_pidfd_getfd
#define SYS_pidfd_getfd 438 /* Linux 5.6 */
#endif

static int why_unreachable(void)
{
	if (errno == EBADF)
		return -ENOTSOCK;
	return errno == EMFILE || errno == ENFILE || errno == ENOMEM ? -EAGAIN : -ESRCH;
}

/* To close a copy of a file would wait for its filesystem, and take its owner's write errors. */
static bool names_other_file(pid_t process, int number)
{
	static const char socket[] = "socket:";
	char entry[24], target[sizeof(socket)] = "";

	snprintf(entry, sizeof(entry), "fd/%d", number);
	return readlink(proc_path(process, entry).text, target, strlen(socket)) > 0 &&
	       strcmp(target, socket) != 0;
}

/* It needs the right to trace the process, which Yama leaves only to root. */
static int take_from_process(pid_t process, int number)
{
	int pidfd = (int)syscall(SYS_pidfd_open, process, 0);
	int fd = pidfd < 0 ? -1 : (int)syscall(SYS_pidfd_getfd, pidfd, number, 0);

	if (fd < 0)
		fd = why_unreachable();
	close_fd(&pidfd);
	return fd;
}

/* It needs a shared network namespace. */
static int connect_by_name(uint64_t name)
{
	struct sockaddr_un address;
	socklen_t size = lending_address(name, &address);
	int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), error;

	if (fd >= 0 && connect(fd, (struct sockaddr *)&address, size) == 0)
		return fd;
	error = why_unreachable();
	close_fd(&fd);
	return error;
}

static bool has_option(int socket, int option, int wanted)
{
	int value;

	return getsockopt(socket, SOL_SOCKET, option, &value, &(socklen_t){sizeof(value)}) == 0 &&
	       value == wanted;
}

bool lending_socket_is_empty(int socket)
{
	int unread;

	return ioctl(socket, SIOCOUTQ, &unread) == 0 && !unread;
}

/* The peer must be the caller, or the daemon would speak to a third party with its credentials. */
static int check_socket(int socket, pid_t process, uid_t user)
{
	struct ucred peer;

	if (!has_option(socket, SO_DOMAIN, AF_UNIX) ||
	    !has_option(socket, SO_TYPE, SOCK_SEQPACKET) ||
	    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof(peer)}) < 0 ||
	    peer.uid != user || peer.pid != process)
		return -ENOTSOCK;
	return lending_socket_is_empty(socket) ? 0 : -EBUSY;
}

int lending_socket_open(const struct gdsfs_socket *named, pid_t process, uid_t user)
{
	int fd, error;

	/* A listener's backlog would let another user leave many messages in flight. */
	if (named->name && user != geteuid())
		return -ESRCH;
	if (!named->name && names_other_file(process, named->fd))
		return -ENOTSOCK;
	fd = named->name ? connect_by_name(named->name) : take_from_process(process, named->fd);
	error = fd < 0 ? fd : check_socket(fd, process, user);
	if (error)
		close_fd(&fd);
	return error ? error : fd;
}

/* A message without bytes can hold descriptors too, so only /proc tells. */
int lending_socket_seal(int socket)
{
	char text[256];

	if (shutdown(socket, SHUT_RD) < 0)
		return -ENOTSOCK;
	if (read_text(fd_info_path(socket).text, text, sizeof(text)) < 0)
		return -EAGAIN;
	return strstr(text, "\nscm_fds: 0\n") ? 0 : -ENOTSOCK;
}

int lending_socket_send(int socket, const int *fds, unsigned int count)
{
	int error = message_send(socket, "", 1, fds, count, MSG_DONTWAIT);

	return error == -ETOOMANYREFS ? -EAGAIN : error;
}
