/* One mount: the parts of gdsfsd, as they find each other. All are set before it serves. */
#ifndef GDSFS_FS_MOUNT_H
#define GDSFS_FS_MOUNT_H

/* The oldest interface whose ioctl numbers are unsigned. Later features are found by #if. */
#ifndef FUSE_USE_VERSION
#define FUSE_USE_VERSION 35
#endif

#include <fuse_lowlevel.h>
#include <signal.h>
#include <sys/types.h>

/* Its handler does nothing. Sent to a thread that unblocks it, it ends a system call's wait. */
#define WAKE_SIGNAL SIGURG

/* `how` is SIG_UNBLOCK or SIG_BLOCK. */
static inline void mask_wake_signal(int how)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, WAKE_SIGNAL);
	pthread_sigmask(how, &signals, NULL);
}

struct mount {
	struct fuse_session *session;
	struct settings *settings;   /* fs/config */
	struct stats *stats;	     /* fs/status */
	struct event_log *log;	     /* fs/status */
	struct tree *tree;	     /* fs/tree */
	struct transfers *transfers; /* fs/transfer */
	const char *backing_path;
	const char *mountpoint;
	uid_t owner;  /* who runs gdsfsd */
	dev_t device; /* the st_dev of the mount's files */
};

static inline struct mount *mount_of(fuse_req_t request)
{
	return fuse_req_userdata(request);
}

#endif
