/* An open file or directory of the mount. open.h begins and ends it. */
#ifndef GDSFS_TREE_OPEN_FILE_H
#define GDSFS_TREE_OPEN_FILE_H

#include "fs/tree/access.h"
#include "fs/tree/open_inode.h"
#include "fs/tree/operation_scope.h"

#include <dirent.h>
#include <fcntl.h>
#include <gdsfs/ioctl.h>
#include <stdlib.h>

/* The kernel tells of a last close only after it has returned. So long may that news take. */
#define RELEASE_DELAY_MAX_NS (250 * NS_PER_MS)

#define DIRECT_ALIGNMENT 4096

struct open_file {
	struct handle handle; /* first, for handle_of */
	struct open_inode *inode;
	pid_t thread;	     /* that opened it */
	struct actor opener; /* writes are made with its rights */
	int direct_fd;	     /* the same with O_DIRECT, if the application asked for that; or -1 */
	uint64_t data_stamp; /* for the node, once a read shows that this open has dropped the cache
			      */
	bool is_mappable_writer;
	bool reads_past_cache;
	bool maps_append_only;	 /* it could map an append-only file for writing */
	_Atomic bool fd_appends; /* handle.fd has O_APPEND */

	_Atomic bool may_roll_back; /* a write has failed since its last truncation */
	/* Of the last append, if that has failed. Appends take turns. */
	_Atomic int append_error;
	_Atomic uint64_t append_end; /* as the kernel counts */

	/* Guarded by the inode's lock. */
	LIST_ENTRY(open_file) link;
	bool has_flock;
	uint64_t closed_ns; /* when a descriptor of it was last closed */

	pthread_mutex_t listing_lock; /* guards all that follows */
	DIR *listing;		      /* owns handle.fd once it is set */
	off_t listing_offset;
	struct dirent *listing_next; /* read, but not sent for want of room */
};

static inline struct open_file *file_of(const struct fuse_file_info *info)
{
	return container_of(handle_of(info), struct open_file, handle);
}

static inline bool is_writer(const struct open_file *file)
{
	return (file->handle.flags & O_ACCMODE) != O_RDONLY;
}

static inline bool reads_by_cache(const struct open_file *file)
{
	return !file->handle.passthrough && !file->reads_past_cache;
}

static inline bool is_fresh_open(int flags)
{
	return (flags & GDSFS_OPEN_FRESH) == GDSFS_OPEN_FRESH;
}

/* A request carries the flags that the file has now, which fcntl can change. */
static inline bool is_direct(const struct open_file *file, const struct fuse_file_info *info)
{
	return file->direct_fd >= 0 && info->flags & O_DIRECT;
}

static inline char *allocate_aligned(size_t size)
{
	return aligned_alloc(DIRECT_ALIGNMENT, align_up(size + !size, DIRECT_ALIGNMENT));
}

#endif
