/*
 * The kernel counts descriptors that wait in a socket against their sender's user, and refuses that
 * user's sends once they pass the sending process's limit, which is usually 1,024. So the daemon
 * keeps the sockets of other users until they are empty, and bounds what waits in them.
 */
#ifndef GDSFS_LENDING_DELIVERIES_H
#define GDSFS_LENDING_DELIVERIES_H

#include <pthread.h>
#include <stdint.h>
#include <sys/types.h>

struct deliveries {
	uid_t owner;	    /* the daemon's user, who is not bounded */
	unsigned int limit; /* of the descriptors that wait, for all users */
	pthread_mutex_t lock;
	struct delivery *list;
};

/* One user can leave up to `share` descriptors waiting, and all make it keep half as many. */
void deliveries_init(struct deliveries *deliveries, uid_t owner, uint64_t share);
void deliveries_destroy(struct deliveries *deliveries);
/*
 * Sends by a socket from lending_socket_open, which it may take: then `*socket` is -1. Returns 0 or
 * -errno, which is -EAGAIN if too much waits and is not received soon.
 */
int deliveries_send(struct deliveries *deliveries, uid_t user, int *socket, const int *fds,
		    unsigned int count);
/* Closes the sockets that are empty. */
void deliveries_tidy(struct deliveries *deliveries);

#endif
