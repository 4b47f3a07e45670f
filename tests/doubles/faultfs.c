/*
 * faultfs DIRECTORY MOUNTPOINT: a flat filesystem whose files misbehave as their names say.
 *
 *   slow*      reads and writes share 16 MB/s
 *   stall*     each read takes half a second
 *   short*     half of each read or write is done
 *   eio*       the second MiB fails
 *   flaky*     one read in 50 fails
 *   nodirect*  O_DIRECT is refused
 *   nosync*    fsync fails
 *   frozen*    its times never change, as within one tick; a read sets user.fetched
 *   later*     it answers as a later gdsfs that offers none of today's features
 *   mute*      it offers them all, and then knows no request
 *
 * Only a name that holds "cached" goes through the page cache.
 * With FAULTFS_FORGETFUL=1, each open drops that cache.
 * An fsync gives the real file the xattr user.synced.
 */
#define FUSE_USE_VERSION 35

#include "engine/base/util.h"
#include "tests/doubles/fault.h"

#include <errno.h>
#include <fcntl.h>
#include <fuse.h>
#include <gdsfs/ioctl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>

#define SLOW_BYTES_PER_US 16
#define STALL_US 500000
#define FLAKY_ONE_IN 50

static int directory;

static int status_of(long result)
{
	return result < 0 ? -errno : (int)result;
}

static bool is_named(const char *path, const char *prefix)
{
	return path && strncmp(path + 1, prefix, strlen(prefix)) == 0;
}

static int get_attributes(const char *path, struct stat *st, struct fuse_file_info *file)
{
	int status = status_of(
		file ? fstat((int)file->fh, st)
		     : fstatat(directory, path + 1, st, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW));

	if (is_named(path, "frozen"))
		st->st_mtim = st->st_ctim = (struct timespec){.tv_sec = 1};
	return status;
}

static int create_file(const char *path, mode_t mode, struct fuse_file_info *file)
{
	int fd;

	if (is_named(path, "nodirect") && (file->flags & O_DIRECT))
		return -EINVAL;
	fd = openat(directory, path + 1, file->flags & ~O_DIRECT, mode);
	file->fh = (uint64_t)fd;
	/* So that each read meets the fault. */
	file->direct_io = (file->flags & O_DIRECT) || !strstr(path, "cached");
	return fd < 0 ? -errno : 0;
}

static int open_file(const char *path, struct fuse_file_info *file)
{
	return create_file(path, 0, file);
}

static int release_file(const char *path, struct fuse_file_info *file)
{
	(void)path;
	return status_of(close((int)file->fh));
}

/* Returns how much of a read or write to do, or -errno. */
static int64_t misbehave(const char *path, uint64_t size, uint64_t offset, bool may_be_short)
{
	static pthread_mutex_t slow_link = PTHREAD_MUTEX_INITIALIZER;

	if (is_named(path, "slow")) {
		pthread_mutex_lock(&slow_link);
		usleep(size / SLOW_BYTES_PER_US);
		pthread_mutex_unlock(&slow_link);
	}
	if (is_named(path, "eio") && offset < 2 * MIB && offset + size > MIB)
		return offset < MIB && may_be_short ? (int64_t)(MIB - offset) : -EIO;
	if (is_named(path, "short") && may_be_short && size >= 8 * KIB)
		return (int64_t)align_down(size / 2, 4 * KIB);
	return (int64_t)size;
}

static int read_file(const char *path, char *bytes, size_t size, off_t offset,
		     struct fuse_file_info *file)
{
	/* The page cache, whose reads name no owner, would take a short one for the end. */
	int64_t length = misbehave(path, size, (uint64_t)offset, file->lock_owner != 0);

	if (is_named(path, "frozen"))
		fsetxattr((int)file->fh, "user.fetched", "1", 1, 0);
	if (is_named(path, "stall"))
		usleep(STALL_US);
	if (is_named(path, "flaky") && next_random() % FLAKY_ONE_IN == 0)
		return -EIO;
	return length < 0 ? (int)length
			  : status_of(pread((int)file->fh, bytes, (size_t)length, offset));
}

static int write_file(const char *path, const char *bytes, size_t size, off_t offset,
		      struct fuse_file_info *file)
{
	int64_t length = misbehave(path, size, (uint64_t)offset, true);

	return length < 0 ? (int)length
			  : status_of(pwrite((int)file->fh, bytes, (size_t)length, offset));
}

static int sync_file(const char *path, int data_only, struct fuse_file_info *file)
{
	(void)data_only;
	if (is_named(path, "nosync"))
		return -EIO;
	return status_of(fsetxattr((int)file->fh, "user.synced", "1", 1, 0));
}

static int answer_ioctl(const char *path, unsigned int command, void *argument,
			struct fuse_file_info *file, unsigned int flags, void *data)
{
	bool later = is_named(path, "later");

	(void)argument;
	(void)file;
	(void)flags;
	if (command != GDSFS_IOC_QUERY)
		return later ? 0 : -ENOTTY;
	if (!later && !is_named(path, "mute"))
		return -ENOTTY;
	*(struct gdsfs_query *)data =
		(struct gdsfs_query){.magic = GDSFS_MAGIC,
				     .abi_version = GDSFS_ABI_VERSION + 1,
				     .features = later ? UINT64_C(1) << 40 : 0xff,
				     .mount_id = later,
				     .engine = GDSFS_ENGINE_AUTO};
	return 0;
}

static void *start(struct fuse_conn_info *connection, struct fuse_config *config)
{
	(void)connection;
	config->attr_timeout = config->entry_timeout = config->negative_timeout = 0;
	config->use_ino = 1;
	/* As a network filesystem does, an open keeps the cache of a file that has not changed. */
	config->auto_cache = !setting_number("FAULTFS_FORGETFUL", 0);
	config->ac_attr_timeout_set = 1;
	config->ac_attr_timeout = 0;
	return NULL;
}

int main(int argc, char **argv)
{
	static const struct fuse_operations operations = {
		.init = start,
		.getattr = get_attributes,
		.create = create_file,
		.open = open_file,
		.release = release_file,
		.read = read_file,
		.write = write_file,
		.fsync = sync_file,
		.ioctl = answer_ioctl,
	};

	directory = argc > 2 ? open(argv[1], O_PATH | O_DIRECTORY) : -1;
	if (directory < 0) {
		fputs("Usage: faultfs DIRECTORY MOUNTPOINT [FUSE OPTION...]\n", stderr);
		return 2;
	}
	argv[1] = argv[0];
	return fuse_main(argc - 1, argv + 1, &operations, NULL);
}
