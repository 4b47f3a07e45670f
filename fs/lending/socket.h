/*
 * The way by which descriptors of any kind reach a caller who waits in an ioctl. The socket is the
 * caller's, so gdsfsd neither reads from it nor waits on it.
 */
#ifndef GDSFS_LENDING_SOCKET_H
#define GDSFS_LENDING_SOCKET_H

#include <gdsfs/ioctl.h>
#include <stdbool.h>
#include <sys/types.h>

/*
 * Returns a descriptor of the socket that this process of this user has named, for
 * lending_socket_send and then close; or -ESRCH, -ENOTSOCK, -EBUSY or -EAGAIN. `process` is 0 if
 * the daemon cannot see it. Call it as the daemon.
 */
int lending_socket_open(const struct gdsfs_socket *named, pid_t process, uid_t user);
/*
 * Makes sure that the socket has no descriptors to receive, and never will. To keep it would keep
 * those open after their process. Returns 0, -ENOTSOCK or -EAGAIN.
 */
int lending_socket_seal(int socket);
/* Sends one message with the descriptors, which stay open. Returns 0 or -errno. */
int lending_socket_send(int socket, const int *fds, unsigned int count);
/* Whether all that was sent by it has been received, or thrown away. */
bool lending_socket_is_empty(int socket);

#endif
