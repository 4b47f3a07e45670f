/* One mount: the parts of gdsfsd, as they find each other. All are set before it serves. */
#ifndef GDSFS_FS_MOUNT_H
#define GDSFS_FS_MOUNT_H

#include <fuse_lowlevel.h>
#include <sys/types.h>

struct mount {
	struct fuse_session *session;
	struct settings *settings;   /* fs/config */
	struct stats *stats;	     /* fs/status */
	struct event_log *log;	     /* fs/status */
	struct tree *tree;	     /* fs/tree */
	struct transfers *transfers; /* fs/transfer */
	const char *backing_path;
	const char *mountpoint;
	uid_t owner; /* who runs gdsfsd */
};

static inline struct mount *mount_of(fuse_req_t request)
{
	return fuse_req_userdata(request);
}

#endif
