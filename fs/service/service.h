/* The state of the transfer service: its users, their workers, and what it has learnt. */
#ifndef GDSFS_SERVICE_SERVICE_H
#define GDSFS_SERVICE_SERVICE_H

#include "engine/base/fd.h"
#include "engine/base/parse.h"
#include "engine/base/threads.h"
#include "engine/protocol.h"
#include "fs/base/log.h"
#include "fs/config/config.h"
#include "fs/lending/deliveries.h"
#include "fs/status/stats.h"
#include "fs/tree/access.h"
#include "fs/tree/caller.h"

#include <semaphore.h>
#include <stdatomic.h>

#define DETAIL_SIZE sizeof(((struct event_message *)NULL)->detail)

/* It lasts as long as the mount. */
struct user {
	uid_t uid;
	uint64_t requests; /* in flight */
	uint64_t buffers;
	uint64_t workers;
	uint64_t held_bytes;
	uint64_t cached_fds;
	_Atomic uint64_t descriptors; /* that the daemon has open for its requests and buffers */
	atomic_uint prefetches;
	uint64_t held_files, held_pieces; /* guarded by the lock of ram_locks */
	bool cufile_crashed;
	SLIST_ENTRY(user) link;
};

struct transfers {
	struct mount *mount;
	uint64_t mount_id;
	uint64_t pid_namespace;
	enum storage_kind storage; /* of the backing directory's root */
	uint64_t descriptor_share; /* for one user's requests, and for all held files */
	struct spawner *spawner;
	int wake_fd; /* of the supervisor */
	pthread_t supervisor;
	struct history *history;
	struct ram_locks *ram_locks;
	struct residents *residents;
	struct deliveries deliveries;
	atomic_bool stopping;
	atomic_bool has_root_worker; /* or has had one */
	sem_t openers;		     /* of files by name */
	atomic_uint buffer_owner_count;
	_Atomic uint64_t pin_budget;

	/* Guards all that follows, and every user, worker and request that a worker has. */
	pthread_mutex_t lock;
	pthread_cond_t worker_gone;
	SLIST_HEAD(, user) users;
	TAILQ_HEAD(, worker) workers;
	uint64_t worker_count; /* less those that are being ended */
	uint64_t next_serial;
	struct registered_buffer *buffers;
	LIST_HEAD(, buffer_owner) buffer_owners;
	struct cached_fd *cached_fds;
	struct claimed_file *pinned_files;
	uint64_t held_bytes;
	uint64_t reasons_logged;
	uint64_t reasons_met; /* by the mount itself, not merely reported by a client */
	char details[REASON_COUNT][DETAIL_SIZE];
	bool gpu_works, dma_works, pins_work;
};

static inline const struct config *config_of(const struct transfers *service)
{
	return settings_current(service->mount->settings);
}

static inline bool is_administrator(const struct transfers *service, uid_t uid)
{
	return uid == 0 || uid == service->mount->owner;
}

/* Root has a worker and resident copies for each set of them, so that a container's root gains
 * none. */
static inline uint64_t capabilities_for(const struct transfers *service,
					const struct caller *caller)
{
	return caller->uid == 0 && service->mount->owner == 0 ? caller->capabilities : 0;
}

/* Takes up to `wanted` descriptors from the user's share, and returns how many. */
unsigned int service_reserve_fds(struct transfers *service, struct user *user, unsigned int wanted);
void service_wake(struct transfers *service);
/* Why the dma route cannot be used, as far as that is known without a worker. */
enum gdsfs_reason service_dma_refusal(const struct transfers *service);

/* The caller of the rest holds the lock. */

static inline bool has_happened(const struct transfers *service, enum gdsfs_reason reason)
{
	return service->reasons_met >> reason & 1;
}

static inline bool lacks_driver(const struct transfers *service)
{
	return has_happened(service, GDSFS_REASON_NO_DRIVER) && !service->gpu_works;
}

/* Returns NULL without memory. */
struct user *service_user(struct transfers *service, uid_t uid);
/* Logs the cause of a fallback, if this is the first time. `detail` may be empty. */
void service_note_reason(struct transfers *service, enum gdsfs_reason reason, const char *detail);
/* The same for what a client says of its own process, which proves nothing about the mount. */
void service_log_reason(struct transfers *service, enum gdsfs_reason reason, const char *detail);
/* The part of a budget for pins that this user may have. It needs no lock. */
uint64_t service_pin_share(const struct transfers *service, const struct user *user,
			   uint64_t budget);

#endif
