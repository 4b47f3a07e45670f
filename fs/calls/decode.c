/* Reads from a raw request what libfuse does not pass on, or passes on too late. */
#include "engine/base/proc.h"
#include "engine/base/util.h"
#include "fs/base/reserved.h"
#include "fs/calls/calls.h"

#include <fcntl.h>
#include <gdsfs/ioctl.h>
#include <linux/fuse.h>
#include <stdlib.h>
#include <string.h>

/* Newer than the headers of some supported systems. */
#define OPCODE_COPY_FILE_RANGE_64 53
#define WRITE_KILL_SET_ID (1 << 2)
#define UNNAMED_ID UINT32_MAX

#define NOBODY 65534

static void decode_getattr(struct call *call, const struct fuse_getattr_in *in)
{
	if (in->getattr_flags & FUSE_GETATTR_FH)
		call->handles[0] = in->fh;
	if (call->inodes[0] == FUSE_ROOT_ID)
		call->root_query = ROOT_QUERY_ATTRIBUTES;
}

static void decode_setattr(struct call *call, const struct fuse_setattr_in *in)
{
	if (in->valid & FATTR_FH)
		call->handles[0] = in->fh;
	/* The kernel writes no page back during a truncation. */
	if (in->valid & FATTR_SIZE)
		call->errand.ticket.rank = RANK_PAGES;
}

static void decode_getxattr(struct call *call, const struct fuse_getxattr_in *in)
{
	if (call->inodes[0] == FUSE_ROOT_ID && in->size >= 4 * KIB &&
	    strcmp((const char *)(in + 1), "system.posix_acl_access") == 0)
		call->root_query = ROOT_QUERY_ACL;
}

/* Only I/O that goes past the page cache names its process. */
static void decode_read(struct call *call, const struct fuse_read_in *in)
{
	call->handles[0] = in->fh;
	call->uses_cache = !(in->read_flags & FUSE_READ_LOCKOWNER);
}

static void decode_write(struct call *call, const struct fuse_write_in *in)
{
	call->handles[0] = in->fh;
	call->uses_cache = !(in->write_flags & FUSE_WRITE_LOCKOWNER);
	call->is_write_back = in->write_flags & FUSE_WRITE_CACHE;
	call->is_append = in->flags & O_APPEND && !call->uses_cache;
	call->append_offset = in->offset;
	call->clears_set_id = in->write_flags & WRITE_KILL_SET_ID;
}

static void decode_ioctl(struct call *call, const struct fuse_ioctl_in *in)
{
	call->handles[0] = in->fh;
	if (in->cmd == GDSFS_IOC_WRITE || in->cmd == GDSFS_IOC_WRITE_BATCH ||
	    in->cmd == GDSFS_IOC_WRITTEN)
		call->errand.ticket.rank = RANK_INODE_WAIT;
}

static void decode_arguments(struct call *call, const void *arguments)
{
	const uint64_t *first = arguments;

	switch (call->opcode) {
	case FUSE_FORGET:
	case FUSE_BATCH_FORGET:
		call->inodes[0] = 0;
		break;
	case FUSE_LOOKUP:
		/* It must not wait in the queue of the backing filesystem. */
		if (is_virtual_entry(call->inodes[0], arguments))
			call->inodes[0] = 0;
		break;
	case FUSE_GETATTR:
		decode_getattr(call, arguments);
		break;
	case FUSE_GETXATTR:
		decode_getxattr(call, arguments);
		break;
	case FUSE_SETATTR:
		decode_setattr(call, arguments);
		break;
	case FUSE_READ:
		decode_read(call, arguments);
		break;
	case FUSE_WRITE:
		decode_write(call, arguments);
		break;
	case FUSE_IOCTL:
		decode_ioctl(call, arguments);
		break;
	case FUSE_LINK:
	case FUSE_RENAME:
	case FUSE_RENAME2:
		call->inodes[1] = *first;
		break;
	case FUSE_COPY_FILE_RANGE:
	case OPCODE_COPY_FILE_RANGE_64:
		call->handles[0] = *first;
		call->handles[1] = ((const struct fuse_copy_file_range_in *)arguments)->fh_out;
		break;
	case FUSE_FALLOCATE:
	case FUSE_FLUSH:
	case FUSE_FSYNC:
	case FUSE_FSYNCDIR:
	case FUSE_GETLK:
	case FUSE_LSEEK:
	case FUSE_READDIR:
	case FUSE_READDIRPLUS:
	case FUSE_RELEASE:
	case FUSE_RELEASEDIR:
	case FUSE_SETLK:
	case FUSE_SETLKW:
		call->handles[0] = *first;
		break;
	default:
		break;
	}
}

/* With idmap, the kernel names a user only as the owner of a new file. */
static void learn_caller(struct call *call, struct fuse_in_header *header)
{
	char small[STATUS_SIZE];
	char *status =
		header->pid && proc_is_ours() ? status_read((pid_t)header->pid, small) : NULL;
	bool names_owner = header->uid != UNNAMED_ID;

	header->uid = status ? status_filesystem_id(status, "Uid") : NOBODY;
	header->gid = status ? status_filesystem_id(status, "Gid") : NOBODY;
	if (!names_owner) {
		call->owner_uid = header->uid;
		call->owner_gid = header->gid;
	}
	if (status != small)
		free(status);
}

void call_decode(const struct mount *mount, struct call *call, void *request)
{
	struct fuse_in_header *header = request;

	call->owner_uid = header->uid;
	call->owner_gid = header->gid;
	if (mount->idmap)
		learn_caller(call, header);
	call->unique = header->unique;
	call->opcode = header->opcode;
	call->uid = header->uid;
	call->gid = header->gid;
	call->thread = (pid_t)header->pid;
	call->inodes[0] = header->nodeid;
	call->errand.ticket = (struct ticket){.rank = RANK_PLAIN, .user = call->uid};
	decode_arguments(call, header + 1);
	if (call->uses_cache)
		call->errand.ticket.rank = RANK_PAGES;
}
