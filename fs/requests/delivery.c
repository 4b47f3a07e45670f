/* Sends loans, and charges them to their user until they are received. */
#include "fs/requests/delivery.h"

#include "fs/lending/socket.h"

#include <stdlib.h>

#define SETTLE_PERIOD_US 100000

struct delivery {
	int socket;
	unsigned int charge; /* descriptors of the user's share */
	LIST_ENTRY(delivery) link;
};

/* To close a caller's socket can wait for what they have put into it, so no lock is held then. */
void deliveries_settle(struct user *user, bool gives_up)
{
	struct deliveries *deliveries = &user->deliveries;
	LIST_HEAD(, delivery) ended = {0};
	struct delivery *delivery, *next;

	pthread_mutex_lock(&deliveries->lock);
	for (delivery = LIST_FIRST(&deliveries->list); delivery; delivery = next) {
		next = LIST_NEXT(delivery, link);
		if (gives_up || lending_socket_is_empty(delivery->socket)) {
			LIST_REMOVE(delivery, link);
			LIST_INSERT_HEAD(&ended, delivery, link);
		}
	}
	pthread_mutex_unlock(&deliveries->lock);
	for (delivery = LIST_FIRST(&ended); delivery; delivery = next) {
		next = LIST_NEXT(delivery, link);
		close(delivery->socket);
		user->descriptors -= delivery->charge;
		free(delivery);
	}
}

/* For those that no later loan settles. */
static void watch(struct task *task)
{
	struct user *user = container_of(task, struct user, deliveries.watcher);
	struct deliveries *deliveries = &user->deliveries;

	for (bool is_any_left = true; is_any_left;) {
		usleep(SETTLE_PERIOD_US);
		deliveries_settle(user, deliveries->service->stopping);
		pthread_mutex_lock(&deliveries->lock);
		deliveries->is_watched = is_any_left = !LIST_EMPTY(&deliveries->list);
		pthread_mutex_unlock(&deliveries->lock);
	}
}

/* Without a thread to watch it, it is left to the user's next loan. */
static void keep(struct request *request, int socket, unsigned int count)
{
	struct deliveries *deliveries = &request->user->deliveries;
	struct delivery *delivery;

	while (!(delivery = malloc(sizeof(*delivery))))
		await_memory();
	*delivery = (struct delivery){.socket = socket, .charge = count + 1};
	request->fd_allowance -= delivery->charge;
	pthread_mutex_lock(&deliveries->lock);
	LIST_INSERT_HEAD(&deliveries->list, delivery, link);
	if (!deliveries->is_watched) {
		deliveries->service = request->service;
		deliveries->watcher.run = watch;
		deliveries->is_watched = !thread_pool_submit(request->service->delivery_watchers,
							     &deliveries->watcher);
	}
	pthread_mutex_unlock(&deliveries->lock);
}

int delivery_send(struct request *request, int *socket, const int *fds, unsigned int count)
{
	int error = lending_socket_send(*socket, fds, count);

	if (error || is_administrator(request->service, request->user->uid))
		return error;
	keep(request, *socket, count);
	*socket = -1;
	return 0;
}
