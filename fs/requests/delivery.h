/*
 * The kernel counts descriptors that wait in a socket against their sender, and so a user who never
 * receives a loan could use up the count of the daemon's user. Hence the daemon keeps such a socket
 * until it is empty, and what is in it stays in that user's share of the descriptors.
 */
#ifndef GDSFS_REQUESTS_DELIVERY_H
#define GDSFS_REQUESTS_DELIVERY_H

#include "fs/service/request.h"

/* Gives back to the user's share what has been received, or all. Call it before reserving. */
void deliveries_settle(struct user *user, bool gives_up);
/*
 * Sends the descriptors, which stay open. Unless the user is an administrator, the request must
 * have reserved them and the socket, which it may take: then `*socket` is -1. Returns 0 or -errno.
 */
int delivery_send(struct request *request, int *socket, const int *fds, unsigned int count);

#endif
