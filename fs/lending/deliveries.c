/* Sends loans, and counts them against their user until they are received. */
#include "fs/lending/deliveries.h"

#include "engine/base/util.h"
#include "fs/lending/socket.h"

#include <errno.h>
#include <stdlib.h>

/* It leaves the daemon's user some of the usual 1,024. */
#define WAITING_MAX 896
/* What a message counts for at least, which bounds the sockets. */
#define CHARGE_MIN 4
/* For so long after a message, its receiver may only be waiting for a CPU. */
#define RECEIVE_PATIENCE_NS (200 * NS_PER_MS)
#define PAUSE_US 100

struct delivery {
	uid_t user;
	int socket;
	unsigned int charge;
	uint64_t begun_ns;
	_Atomic bool is_sent; /* until then its socket is empty, and the sender's */
	struct delivery *next;
};

void deliveries_init(struct deliveries *deliveries, uid_t owner, uint64_t share)
{
	*deliveries = (struct deliveries){.owner = owner,
					  .limit = (unsigned int)min_u64(2 * share, WAITING_MAX),
					  .lock = PTHREAD_MUTEX_INITIALIZER};
}

/* Call it with the lock. A sealed socket holds no descriptor, so its close waits for nothing. */
static void close_sockets(struct deliveries *deliveries, bool even_unreceived)
{
	for (struct delivery **link = &deliveries->list, *delivery; (delivery = *link);) {
		if (even_unreceived ||
		    (delivery->is_sent && lending_socket_is_empty(delivery->socket))) {
			*link = delivery->next;
			close(delivery->socket);
			free(delivery);
		} else {
			link = &delivery->next;
		}
	}
}

void deliveries_destroy(struct deliveries *deliveries)
{
	close_sockets(deliveries, true);
}

void deliveries_tidy(struct deliveries *deliveries)
{
	pthread_mutex_lock(&deliveries->lock);
	close_sockets(deliveries, false);
	pthread_mutex_unlock(&deliveries->lock);
}

/* Call it with the lock. A user may have half of what the others leave. */
static bool has_room(const struct deliveries *deliveries, const struct delivery *wanted,
		     uint64_t *latest_ns)
{
	uint64_t taken = 2 * (uint64_t)wanted->charge;

	for (const struct delivery *delivery = deliveries->list; delivery;
	     delivery = delivery->next) {
		taken += (uint64_t)delivery->charge * (delivery->user == wanted->user ? 2 : 1);
		*latest_ns = max_u64(*latest_ns, delivery->begun_ns);
	}
	return taken <= deliveries->limit;
}

/* Returns whether it has been listed. */
static bool admit(struct deliveries *deliveries, struct delivery *wanted)
{
	for (uint64_t asked_ns = now_ns();; usleep(PAUSE_US)) {
		uint64_t latest_ns = 0, now = now_ns();
		bool is_admitted;

		pthread_mutex_lock(&deliveries->lock);
		is_admitted = has_room(deliveries, wanted, &latest_ns);
		if (!is_admitted) {
			close_sockets(deliveries, false);
			is_admitted = has_room(deliveries, wanted, &latest_ns);
		}
		wanted->begun_ns = now;
		if (is_admitted) {
			wanted->next = deliveries->list;
			deliveries->list = wanted;
		}
		pthread_mutex_unlock(&deliveries->lock);
		if (is_admitted || now > min_u64(asked_ns, latest_ns) + RECEIVE_PATIENCE_NS)
			return is_admitted;
	}
}

int deliveries_send(struct deliveries *deliveries, uid_t user, int *socket, const int *fds,
		    unsigned int count)
{
	struct delivery *delivery;
	int error;

	if (user == deliveries->owner || !count)
		return lending_socket_send(*socket, fds, count);
	error = lending_socket_seal(*socket);
	if (error)
		return error;
	delivery = malloc(sizeof(*delivery));
	if (!delivery)
		return -ENOMEM;
	*delivery = (struct delivery){.user = user,
				      .socket = *socket,
				      .charge = (unsigned int)max_u64(count, CHARGE_MIN)};
	if (!admit(deliveries, delivery)) {
		free(delivery);
		return -EAGAIN;
	}
	error = lending_socket_send(*socket, fds, count);
	*socket = -1;
	delivery->is_sent = true;
	return error;
}
