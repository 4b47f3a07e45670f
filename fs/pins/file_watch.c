/* Watches a file by its times, and by a lease where a store would not set them. */
#include "fs/pins/file_watch.h"

#include "engine/base/identity.h"
#include "engine/base/util.h"
#include "engine/base/writers.h"
#include "fs/tree/open_file.h"

#include <errno.h>
#include <fcntl.h>

#define POLL_US 5000
#define CLOCK_SKEW_SECONDS 300 /* as much as Kerberos allows */

static int take_lease(int fd)
{
	/* A writer through the mount may have closed the file already. */
	uint64_t deadline_ns = now_ns() + RELEASE_DELAY_MAX_NS;
	int error;

	while ((error = lease_against_writers(fd)) == -ETXTBSY && now_ns() < deadline_ns)
		usleep(POLL_US);
	return error;
}

/* A server's clock can be off, so there only much older times show that their tick is over. */
static int settle(struct file_watch *watch)
{
	struct stat first, latest_meant;

	if (fstat(watch->fd, &first) < 0)
		return -errno;
	latest_meant = first;
	latest_meant.st_ctim.tv_sec += watch->storage == STORAGE_REMOTE ? CLOCK_SKEW_SECONDS : 0;
	if (!times_are_settled(&latest_meant))
		for (uint64_t end_ns = now_ns() + tick_of(&first); now_ns() < end_ns;)
			usleep(POLL_US);
	if (fstat(watch->fd, &watch->version) < 0)
		return -errno;
	return same_version(&first, &watch->version) ? 0 : -EBUSY;
}

/* A lease fails an open with O_NONBLOCK, such as truncate(1)'s, so it is kept only if need be. */
static int exclude_writers(struct file_watch *watch)
{
	int error = watch->storage == STORAGE_REMOTE ? -EINVAL : take_lease(watch->fd);

	if (error == -ETXTBSY)
		return error;
	if (error && watch->storage == STORAGE_MEMORY)
		return -EPERM;
	if (!error && stores_set_times(watch->fd))
		return error_of(fcntl(watch->fd, F_SETLEASE, F_UNLCK));
	watch->has_lease = !error;
	/*
	 * There may be writers: even a lease misses a mapping on overlayfs. The seek waits for a
	 * buffered write that has set the times already. A page that has been written back faults
	 * at its next store, which sets them again.
	 */
	lseek(watch->fd, 0, SEEK_DATA);
	fdatasync(watch->fd);
	return 0;
}

int file_watch_start(struct file_watch *watch, int fd)
{
	int error;

	*watch = (struct file_watch){.fd = fd, .storage = storage_kind_of(fd)};
	/* In this order: what a writer has begun before the times were taken has ended after. */
	error = settle(watch);
	if (!error)
		error = exclude_writers(watch);
	if (!error && !file_watch_is_unchanged(watch))
		error = -EBUSY;
	if (error)
		file_watch_stop(watch);
	return error;
}

bool file_watch_is_unchanged(const struct file_watch *watch)
{
	struct stat now;

	return (!watch->has_lease || fcntl(watch->fd, F_GETLEASE) == F_RDLCK) &&
	       fstat(watch->fd, &now) == 0 && same_version(&now, &watch->version);
}

void file_watch_stop(struct file_watch *watch)
{
	close_fd(&watch->fd);
}
