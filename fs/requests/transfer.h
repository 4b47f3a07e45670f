/* What the rest of gdsfsd may ask of the transfer service. */
#ifndef GDSFS_REQUESTS_TRANSFER_H
#define GDSFS_REQUESTS_TRANSFER_H

#include "fs/base/reserved.h"
#include "fs/status/pin_rows.h"
#include "fs/tree/access.h"

#include <stdio.h>

/* Sets mount->transfers. Call it in the process that will serve, once all else is set. */
int transfers_start(struct mount *mount);
/*
 * Refuses new requests, ends the workers and answers the rest. FUSE must still be served. Returns
 * false if storage holds a request for too long: then nothing may be freed.
 */
bool transfers_stop(struct mount *mount, uint64_t patience_ns);
/* Call it once FUSE is served no more, and before the session is destroyed. */
void transfers_destroy(struct mount *mount);
/* Call it about once a second. */
void transfers_tidy(struct mount *mount);

/* These three reply to the request, now or later. The names start with XATTR_PREFIX. */
void transfer_ioctl(fuse_req_t request, fuse_ino_t inode, unsigned int command,
		    struct handle *handle, const void *input, size_t input_size);
void transfer_getxattr(fuse_req_t request, fuse_ino_t inode, const char *name, size_t size);
void transfer_setxattr(fuse_req_t request, fuse_ino_t inode, const char *name, const char *value,
		       size_t size);

/* Call it when a file or directory is released: it drops the buffers registered through it. */
void transfers_forget_handle(struct mount *mount, const struct handle *handle);

/* Drops all users' pins of a backing file that is about to be deleted, and waits for that. */
void transfers_unpin_file(struct mount *mount, const struct stat *file);

/*
 * Ends the idle workers of `user`, or all of them for the mount's owner and root, and waits until
 * they have exited. Returns how many of those it had to leave, being busy or holding a buffer.
 */
int transfers_release_workers(struct mount *mount, uid_t user);
/* Drops the resident copies of `user`, or everyone's for the mount's owner and root. */
void transfers_drop_copies(struct mount *mount, uid_t user);
/* Adds what is kept in RAM, registered or resident. Returns 0 or -ENOMEM. */
int transfers_list_pins(struct mount *mount, struct pin_rows *rows);
/* Call it after a reload: applies the new limits, and forgets what has failed before. */
void transfers_reloaded(struct mount *mount);

/* Writes the content of .gdsfs/engine, as this reader may see it. */
void transfers_describe(struct mount *mount, uid_t reader, FILE *out);

#endif
