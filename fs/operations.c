/* Sends each request to the virtual folder, the transfer service or the backing tree. */
#include "fs/operations.h"

#include "fs/requests/transfer.h"
#include "fs/tree/lifecycle.h"
#include "fs/tree/operations.h"
#include "fs/virtual/virtual.h"

#include <fcntl.h>

#define HAS_TMPFILE (FUSE_VERSION >= FUSE_MAKE_VERSION(3, 17))

static bool is_transfer_xattr(const char *name)
{
	return strncmp(name, XATTR_PREFIX, strlen(XATTR_PREFIX)) == 0;
}

static void on_init(void *mount, struct fuse_conn_info *connection)
{
	tree_negotiate(mount, connection);
}

static void on_forget_multi(fuse_req_t request, size_t count, struct fuse_forget_data *forgets)
{
	for (size_t i = 0; i < count; i++)
		if (!is_virtual(forgets[i].ino))
			tree_forget(mount_of(request), forgets[i].ino, forgets[i].nlookup);
	fuse_reply_none(request);
}

static void on_forget(fuse_req_t request, fuse_ino_t inode, uint64_t lookups)
{
	on_forget_multi(request, 1, &(struct fuse_forget_data){.ino = inode, .nlookup = lookups});
}

static void on_statfs(fuse_req_t request, fuse_ino_t inode)
{
	tree_statfs(request, is_virtual(inode) ? FUSE_ROOT_ID : inode);
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	if (is_virtual_entry(parent, name))
		virtual_lookup(request, parent, name);
	else
		tree_lookup(request, parent, name);
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
	if (is_virtual(inode))
		virtual_getattr(request, inode);
	else
		tree_getattr(request, inode, info);
}

static void on_setattr(fuse_req_t request, fuse_ino_t inode, struct stat *wanted, int to_set,
		       struct fuse_file_info *info)
{
	if (is_virtual(inode))
		virtual_setattr(request, inode, to_set);
	else
		tree_setattr(request, inode, wanted, to_set, info);
}

static void on_mknod(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
		     dev_t device)
{
	if (is_virtual_entry(parent, name))
		virtual_refuse(request);
	else
		tree_mknod(request, parent, name, mode, device);
}

static void on_mkdir(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode)
{
	if (is_virtual_entry(parent, name))
		virtual_refuse(request);
	else
		tree_mkdir(request, parent, name, mode);
}

static void on_symlink(fuse_req_t request, const char *target, fuse_ino_t parent, const char *name)
{
	if (is_virtual_entry(parent, name))
		virtual_refuse(request);
	else
		tree_symlink(request, target, parent, name);
}

static void on_link(fuse_req_t request, fuse_ino_t inode, fuse_ino_t parent, const char *name)
{
	if (is_virtual(inode) || is_virtual_entry(parent, name))
		virtual_refuse(request);
	else
		tree_link(request, inode, parent, name);
}

static void on_create(fuse_req_t request, fuse_ino_t parent, const char *name, mode_t mode,
		      struct fuse_file_info *info)
{
	if (is_virtual_entry(parent, name))
		virtual_refuse(request);
	else
		tree_create_file(request, parent, name, mode, info);
}

#if HAS_TMPFILE
static void on_tmpfile(fuse_req_t request, fuse_ino_t parent, mode_t mode,
		       struct fuse_file_info *info)
{
	if (is_virtual(parent))
		virtual_refuse(request);
	else
		tree_create_file(request, parent, NULL, mode, info);
}
#endif

static void on_unlink(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	if (is_virtual_entry(parent, name))
		virtual_refuse(request);
	else
		tree_remove(request, parent, name, 0);
}

static void on_rmdir(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	if (is_virtual_entry(parent, name))
		virtual_refuse(request);
	else
		tree_remove(request, parent, name, AT_REMOVEDIR);
}

static void on_rename(fuse_req_t request, fuse_ino_t parent, const char *name,
		      fuse_ino_t new_parent, const char *new_name, unsigned int flags)
{
	if (is_virtual_entry(parent, name) || is_virtual_entry(new_parent, new_name))
		virtual_refuse(request);
	else
		tree_rename(request, parent, name, new_parent, new_name, flags);
}

static void on_getxattr(fuse_req_t request, fuse_ino_t inode, const char *name, size_t size)
{
	if (is_virtual(inode))
		virtual_getxattr(request);
	else if (is_transfer_xattr(name))
		transfer_getxattr(request, inode, name, size);
	else
		tree_getxattr(request, inode, name, size);
}

static void on_setxattr(fuse_req_t request, fuse_ino_t inode, const char *name, const char *value,
			size_t size, int flags)
{
	if (is_virtual(inode))
		virtual_refuse(request);
	else if (is_transfer_xattr(name))
		transfer_setxattr(request, inode, name, value, size);
	else
		tree_setxattr(request, inode, name, value, size, flags);
}

static void on_listxattr(fuse_req_t request, fuse_ino_t inode, size_t size)
{
	if (is_virtual(inode))
		virtual_listxattr(request, size);
	else
		tree_listxattr(request, inode, size);
}

static void on_removexattr(fuse_req_t request, fuse_ino_t inode, const char *name)
{
	if (is_virtual(inode))
		virtual_refuse(request);
	else if (is_transfer_xattr(name))
		fuse_reply_err(request, EPERM);
	else
		tree_removexattr(request, inode, name);
}

static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
	if (is_virtual(inode))
		virtual_open(request, inode, info);
	else
		tree_open(request, inode, info);
}

static void on_flush(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
	if (is_virtual(inode))
		fuse_reply_err(request, 0);
	else
		tree_flush(request, info);
}

static void on_release(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info)
{
	if (is_virtual(inode)) {
		virtual_release(request, info);
		return;
	}
	transfers_forget_handle(mount_of(request), handle_of(info));
	tree_release(request, info);
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
		    struct fuse_file_info *info)
{
	if (is_virtual(inode))
		virtual_read(request, size, offset, info);
	else
		tree_read(request, size, offset, info);
}

static void on_write(fuse_req_t request, fuse_ino_t inode, const char *data, size_t size,
		     off_t offset, struct fuse_file_info *info)
{
	struct fuse_bufvec vector = FUSE_BUFVEC_INIT(size);

	vector.buf[0].mem = (char *)data;
	if (is_virtual(inode))
		virtual_write(request, &vector, info);
	else
		tree_write(request, data, size, offset, info);
}

static void on_readdir(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
		       struct fuse_file_info *info)
{
	if (is_virtual(inode))
		virtual_readdir(request, size, offset, false);
	else
		tree_readdir(request, size, offset, info, false);
}

static void on_readdirplus(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
			   struct fuse_file_info *info)
{
	if (is_virtual(inode))
		virtual_readdir(request, size, offset, true);
	else
		tree_readdir(request, size, offset, info, true);
}

static void on_fsync(fuse_req_t request, fuse_ino_t inode, int data_only,
		     struct fuse_file_info *info)
{
	if (is_virtual(inode))
		fuse_reply_err(request, 0);
	else
		tree_fsync(request, data_only, info);
}

static void on_fallocate(fuse_req_t request, fuse_ino_t inode, int mode, off_t offset, off_t length,
			 struct fuse_file_info *info)
{
	if (is_virtual(inode))
		virtual_refuse(request);
	else
		tree_fallocate(request, mode, offset, length, info);
}

static void on_lseek(fuse_req_t request, fuse_ino_t inode, off_t offset, int whence,
		     struct fuse_file_info *info)
{
	if (is_virtual(inode))
		fuse_reply_err(request, EINVAL);
	else
		tree_lseek(request, offset, whence, info);
}

static void on_copy_file_range(fuse_req_t request, fuse_ino_t from, off_t from_offset,
			       struct fuse_file_info *from_info, fuse_ino_t to, off_t to_offset,
			       struct fuse_file_info *to_info, size_t length, int flags)
{
	(void)flags;
	if (is_virtual(from) || is_virtual(to))
		fuse_reply_err(request, EXDEV);
	else
		tree_copy_file_range(request, from_info, from_offset, to_info, to_offset, length);
}

static void on_getlk(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info,
		     struct flock *lock)
{
	if (is_virtual(inode))
		virtual_refuse(request);
	else
		tree_getlk(request, info, lock);
}

static void on_setlk(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info,
		     struct flock *lock, int wait)
{
	if (is_virtual(inode))
		virtual_refuse(request);
	else
		tree_setlk(request, info, lock, wait);
}

static void on_flock(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *info,
		     int operation)
{
	if (is_virtual(inode))
		virtual_refuse(request);
	else
		tree_flock(request, info, operation);
}

static void on_ioctl(fuse_req_t request, fuse_ino_t inode, unsigned int command, void *argument,
		     struct fuse_file_info *info, unsigned int flags, const void *input,
		     size_t input_size, size_t output_size)
{
	(void)argument;
	(void)flags;
	(void)output_size;
	if (is_virtual(inode))
		virtual_ioctl(request, inode, command, info, input, input_size);
	else
		transfer_ioctl(request, inode, command, handle_of(info), input, input_size);
}

static void hold_inode(struct mount *mount, fuse_ino_t inode, struct ticket *ticket)
{
	if (!is_virtual(inode))
		tree_hold(mount, inode, ticket);
}

static void drop_inode(struct mount *mount, fuse_ino_t inode)
{
	if (!is_virtual(inode))
		tree_drop(mount, inode);
}

static bool is_next_append(struct mount *mount, fuse_ino_t inode, uint64_t offset)
{
	return is_virtual(inode) || tree_is_next_append(mount, inode, offset);
}

const struct call_hooks mount_hooks = {
	.hold = hold_inode,
	.drop = drop_inode,
	.is_next_append = is_next_append,
	.recall_root = tree_recall_root,
};

const struct fuse_lowlevel_ops mount_operations = {
	.init = on_init,
	.forget = on_forget,
	.forget_multi = on_forget_multi,
	.statfs = on_statfs,
	.lookup = on_lookup,
	.getattr = on_getattr,
	.setattr = on_setattr,
	.readlink = tree_readlink,
	.mknod = on_mknod,
	.mkdir = on_mkdir,
	.symlink = on_symlink,
	.link = on_link,
	.create = on_create,
#if HAS_TMPFILE
	.tmpfile = on_tmpfile,
#endif
	.unlink = on_unlink,
	.rmdir = on_rmdir,
	.rename = on_rename,
	.getxattr = on_getxattr,
	.setxattr = on_setxattr,
	.listxattr = on_listxattr,
	.removexattr = on_removexattr,
	.open = on_open,
	.opendir = on_open,
	.flush = on_flush,
	.release = on_release,
	.releasedir = on_release,
	.read = on_read,
	.write = on_write,
	.readdir = on_readdir,
	.readdirplus = on_readdirplus,
	.fsync = on_fsync,
	.fsyncdir = on_fsync,
	.fallocate = on_fallocate,
	.lseek = on_lseek,
	.copy_file_range = on_copy_file_range,
	.getlk = on_getlk,
	.setlk = on_setlk,
	.flock = on_flock,
	.ioctl = on_ioctl,
};
