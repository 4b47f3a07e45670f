/* Open files and directories. */
#ifndef GDSFS_TREE_OPEN_H
#define GDSFS_TREE_OPEN_H

#include "fs/tree/access.h"
#include "fs/tree/visit.h"

#include <dirent.h>

/* The kernel tells of a last close only after it has returned. So long may that news take. */
#define RELEASE_DELAY_MAX_NS (250 * NS_PER_MS)

/* What the open files of one inode share. It is a user of the node's descriptor. */
struct open_inode {
	struct node *node;

	/* Guarded by the lock of the node table. */
	unsigned int references;
	unsigned int mappable_writers; /* files through whose mappings the kernel holds stores */
	LIST_ENTRY(open_inode) link, dirty_link;

	_Atomic uint64_t closed_ns; /* of the latest close */

	pthread_mutex_t lock; /* guards all that follows */
	LIST_HEAD(, open_file) files;
	int backing_id; /* for kernel passthrough, which all of the files use or none; or 0 */
	LIST_HEAD(, lock_owner) lock_owners;
};

struct open_file {
	struct handle handle; /* first, for handle_of */
	struct open_inode *inode;
	uid_t user;
	struct actor opener; /* writes are made with its rights */
	int direct_fd;	     /* the same with O_DIRECT, if the application asked for that; or -1 */
	uint64_t data_stamp; /* for the node, once a read shows that this open has dropped the cache
			      */
	bool is_mappable_writer;
	_Atomic bool is_setuid;	 /* or setgid, as it was opened and until it is written */
	_Atomic bool fd_appends; /* handle.fd has O_APPEND */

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

/* The flags with which to open the backing file, for those of the application. */
int backing_open_flags(int asked);
/* Returns -ENFILE if the caller has used up their share of the descriptors. */
int check_open_budget(fuse_req_t request);

/*
 * Makes an open file of `fd`, which it takes, and fills in `info`. The thread must be a user of the
 * node, and acting as the caller. The file takes over the visit's knowledge of the caller, so
 * nothing but visit_end may follow.
 */
int file_start(struct visit *visit, struct node *node, int fd, struct fuse_file_info *info);
void file_end(struct mount *mount, struct open_file *file);

/* Makes the kernel ask for the attributes anew. It never waits. */
void file_expire_attributes(struct mount *mount, const struct open_file *file);

/* Waits a moment for the release of a file of the node that has just been closed. */
void await_release(struct tree *tree, const struct node *node);

/* Ends a reference. */
void open_inode_put(struct tree *tree, struct open_inode *inode);

#endif
