/* Starts and stops the parts of the transfer service, and tells each what concerns it. */
#include "fs/requests/transfer.h"

#include "engine/base/fd.h"
#include "fs/pins/ram_locks.h"
#include "fs/pins/resident.h"
#include "fs/pins/table.h"
#include "fs/requests/fd_cache.h"
#include "fs/workers/buffers.h"
#include "fs/workers/spawner.h"
#include "fs/workers/workers.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/resource.h>

#define WORKER_PROGRAM "gdsfs-worker"
/* Threads contend for the descriptor table: 16 open no more files than 4, at four times the CPU. */
#define OPENERS 4
/* The filesystem leaves a quarter of the descriptors to transfers. */
#define DESCRIPTOR_DIVISOR 8

static void apply_settings(struct transfers *service)
{
	service->pin_budget = config_of(service)->pin_budget;
}

static enum storage_kind storage_of_root(struct mount *mount)
{
	int root = tree_open_path(mount, FUSE_ROOT_ID);
	enum storage_kind kind = root < 0 ? STORAGE_LOCAL : storage_kind_of(root);

	close_fd(&root);
	return kind;
}

/* The program is opened now, so that an upgrade does not swap it. */
static int start_spawner(struct transfers *service)
{
	char path[PATH_MAX + sizeof(WORKER_PROGRAM)];
	ssize_t length = readlink("/proc/self/exe", path, PATH_MAX);
	int fd, program_fd, error;

	if (length <= 0)
		return -ENOENT;
	stpcpy((char *)memrchr(path, '/', (size_t)length) + 1, WORKER_PROGRAM);
	fd = open(path, O_PATH | O_CLOEXEC);
	/* Clear of the descriptors that a worker is given. */
	program_fd = fd < 0 ? -1 : fcntl(fd, F_DUPFD_CLOEXEC, WORKER_SOCKET_FD + 1);
	error = program_fd < 0 ? -errno : 0;
	close_fd(&fd);
	if (error)
		log_event(service->mount->log, LOG_ERR, LOG_EVERYONE, "%s: %s; reinstall gdsfs",
			  path, strerror(-error));
	return error ? error : spawner_create(program_fd, &service->spawner);
}

void transfers_destroy(struct mount *mount)
{
	struct transfers *service = mount->transfers;

	if (!service)
		return;
	deliveries_destroy(&service->deliveries);
	residents_destroy(service->residents);
	ram_locks_destroy(service->ram_locks);
	fd_cache_forget_all(service);
	history_destroy(service->history);
	while (!SLIST_EMPTY(&service->users)) {
		struct user *user = SLIST_FIRST(&service->users);

		SLIST_REMOVE_HEAD(&service->users, link);
		free(user);
	}
	spawner_destroy(service->spawner);
	close_fd(&service->wake_fd);
	mount->transfers = NULL;
	free(service);
}

int transfers_start(struct mount *mount)
{
	struct transfers *service = calloc(1, sizeof(*service));
	struct stat pid_namespace = {0};
	struct rlimit descriptors = {0};
	int error = -ENOMEM;

	if (!service)
		return error;
	mount->transfers = service;
	service->mount = mount;
	pthread_mutex_init(&service->lock, NULL);
	pthread_cond_init(&service->worker_gone, NULL);
	sem_init(&service->openers, 0, OPENERS);
	TAILQ_INIT(&service->workers);
	stat("/proc/self/ns/pid", &pid_namespace);
	service->pid_namespace = pid_namespace.st_ino;
	service->storage = storage_of_root(mount);
	getrlimit(RLIMIT_NOFILE, &descriptors);
	service->descriptor_share = descriptors.rlim_cur / DESCRIPTOR_DIVISOR;
	deliveries_init(&service->deliveries, mount->owner, service->descriptor_share);
	apply_settings(service);

	service->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	service->history = history_create();
	service->ram_locks = ram_locks_create(service);
	service->residents = residents_create(service);
	if (service->wake_fd >= 0 && service->history && service->ram_locks && service->residents &&
	    getrandom(&service->mount_id, sizeof(service->mount_id), 0) > 0)
		error = start_spawner(service);
	if (!error)
		error = thread_start(&service->supervisor, "gdsfsd-workers", supervise, service);
	if (error)
		transfers_destroy(mount);
	return error;
}

static bool any_request_is_left(const struct transfers *service)
{
	const struct user *user;

	SLIST_FOREACH(user, &service->users, link)
	if (user->requests)
		return true;
	return false;
}

static bool await_requests(struct transfers *service, uint64_t patience_ns)
{
	uint64_t deadline_ns = now_ns() + patience_ns;
	bool is_left;

	pthread_mutex_lock(&service->lock);
	while ((is_left = any_request_is_left(service)) && now_ns() < deadline_ns)
		cond_wait_until(&service->worker_gone, &service->lock, now_ns() + NS_PER_MS);
	pthread_mutex_unlock(&service->lock);
	return !is_left;
}

bool transfers_stop(struct mount *mount, uint64_t patience_ns)
{
	struct transfers *service = mount->transfers;

	if (!service)
		return true;
	pthread_mutex_lock(&service->lock);
	service->stopping = true;
	pthread_mutex_unlock(&service->lock);
	service_wake(service);
	/* Now, since storage that hangs may keep the daemon from ever ending. */
	residents_drop(service->residents, 0, NULL);
	if (!await_requests(service, patience_ns))
		return false;
	pthread_join(service->supervisor, NULL);
	return await_requests(service, patience_ns);
}

void transfers_tidy(struct mount *mount)
{
	deliveries_tidy(&mount->transfers->deliveries);
}

void transfers_forget_handle(struct mount *mount, const struct handle *handle)
{
	buffers_forget_handle(mount->transfers, handle);
	fd_cache_forget(mount->transfers, handle);
}

void transfers_reloaded(struct mount *mount)
{
	struct transfers *service = mount->transfers;
	struct user *user;

	apply_settings(service);
	pthread_mutex_lock(&service->lock);
	service->reasons_logged = 0;
	service->reasons_met = 0;
	SLIST_FOREACH(user, &service->users, link)
	user->cufile_crashed = false;
	pthread_mutex_unlock(&service->lock);
	service_wake(service);
}

void transfers_drop_copies(struct mount *mount, uid_t user)
{
	residents_drop(mount->transfers->residents, user, NULL);
}

int transfers_list_pins(struct mount *mount, struct pin_rows *rows)
{
	struct transfers *service = mount->transfers;
	int error = residents_list(service->residents, rows);

	pthread_mutex_lock(&service->lock);
	error = error ? error : pinned_list(service, rows);
	pthread_mutex_unlock(&service->lock);
	return error;
}

int transfers_release_workers(struct mount *mount, uid_t user)
{
	return workers_release(mount->transfers, user);
}
