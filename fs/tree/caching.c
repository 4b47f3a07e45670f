/* Chooses a file's way at open, and what the kernel may keep of its cached pages. */
#include "fs/tree/caching.h"

#include "engine/base/identity.h"
#include "fs/tree/cache.h"
#include "fs/tree/entries.h"
#include "fs/tree/notify.h"
#include "fs/tree/passthrough.h"
#include "fs/tree/size_floor.h"

static bool can_map_for_writing(const struct open_file *file)
{
	return (file->handle.flags & O_ACCMODE) == O_RDWR;
}

static void count_writer(struct tree *tree, const struct open_file *file, int change)
{
	struct open_inode *inode = file->inode;
	struct node *node = inode->node;

	if (!is_writer(file))
		return;
	pthread_mutex_lock(&tree->nodes.lock);
	node->writers += (unsigned int)change;
	if (file->is_mappable_writer) {
		if (!node->mappable_writers)
			LIST_INSERT_HEAD(&tree->dirty_inodes, inode, dirty_link);
		node->mappable_writers += (unsigned int)change;
		if (!node->mappable_writers)
			LIST_REMOVE(inode, dirty_link);
	}
	pthread_mutex_unlock(&tree->nodes.lock);
	pthread_mutex_lock(&inode->cache.lock);
	cache_hint_stores(inode);
	pthread_mutex_unlock(&inode->cache.lock);
}

/* A writer that can read does not count: while it is open, the kernel caches no attributes. */
static void count_reader(const struct open_file *file, int change)
{
	if (!is_writer(file) && reads_by_cache(file))
		file->inode->tail_readers.files += (unsigned int)change;
}

/*
 * Writes go past the cache, as its rule asks. Before Linux 6.6 such a file cannot be mapped shared,
 * so there one that is open for reading too stays with the cache, unless it appends: the kernel
 * would cache those bytes at its own idea of the file's end.
 */
static bool goes_past_cache(const struct mount *mount, const struct open_file *file,
			    bool even_to_read)
{
	if (mount->maps_uncached)
		return is_writer(file) || even_to_read;
	return is_writer(file) && (!can_map_for_writing(file) || file->handle.flags & O_APPEND);
}

/* Call the next four with the inode's lock. */

/* Appends would have to wait for a reader of the cache (tail_readers.h). */
static bool may_grow(const struct open_inode *inode)
{
	const struct open_file *file;

	LIST_FOREACH(file, &inode->files, link)
		if (is_writer(file) &&
		    (!can_map_for_writing(file) || file->handle.flags & O_APPEND))
			return true;
	return false;
}

static const struct open_file *append_only_mapper(const struct open_inode *inode)
{
	const struct open_file *file;

	LIST_FOREACH(file, &inode->files, link)
		if (file->maps_append_only)
			break;
	return file;
}

/*
 * The kernel does not know that a file is append-only, and lets
 * whoever has it open for reading and writing store to a mapping. Those stores never reach the
 * backing file, but no other user may see them either: all read past the cache, and no page enters
 * that while another user has the file open too.
 */
static void guard_append_only(struct open_inode *inode)
{
	const struct open_file *mapper = append_only_mapper(inode), *other;
	bool is_contested = false;

	LIST_FOREACH(other, &inode->files, link)
		is_contested |= mapper && other->handle.user != mapper->handle.user;
	inode->refuses_fills = is_contested;
}

/* Files that were opened before it became append-only do not. */
static bool all_read_past_cache(const struct open_inode *inode)
{
	const struct open_file *file;

	LIST_FOREACH(file, &inode->files, link)
		if (!file->reads_past_cache)
			return false;
	return true;
}

/* Mappings and sendfile use the cache even if reads do not. It may have the last page already. */
static void admit_reader(struct open_inode *inode)
{
	tail_readers_note(&inode->tail_readers);
	if (inode->node->may_be_cached)
		inode->tail_readers.fills++;
	inode->node->may_be_cached = true;
}

static int join_inode(struct operation_scope *scope, struct open_file *file, bool append_only,
		      struct fuse_file_info *info)
{
	struct open_inode *inode = file->inode;
	int error = 0;

	/* Such a backing file has O_APPEND only if it would not open without. */
	file->maps_append_only =
		can_map_for_writing(file) && file->fd_appends && scope->mount->maps_uncached;
	pthread_mutex_lock(&inode->lock);
	if (file->maps_append_only && !all_read_past_cache(inode)) {
		error = -EPERM;
	} else {
		/* Up to Linux 6.18 at least, a passthrough mapping would overwrite the file. */
		passthrough_begin(scope, file, !append_only && !file->maps_append_only, info);
		file->reads_past_cache = !file->handle.passthrough &&
					 goes_past_cache(scope->mount, file,
							 append_only || append_only_mapper(inode) ||
								 may_grow(inode));
		info->direct_io |= file->reads_past_cache;
		if (inode->node->is_regular && !file->handle.passthrough &&
		    (file->handle.flags & O_ACCMODE) != O_WRONLY)
			admit_reader(inode);
		LIST_INSERT_HEAD(&inode->files, file, link);
		guard_append_only(inode);
	}
	pthread_mutex_unlock(&inode->lock);
	return error;
}

/* Makes the kernel drop what it has cached of a file that has changed behind the mount. */
static void revalidate(struct mount *mount, struct open_file *file, const struct stat *st,
		       bool append_only, struct fuse_file_info *info)
{
	struct node *node = file->inode->node;
	uint64_t stamp = stamp_of(st);

	if (stamp != node->attributes_stamp || can_map_for_writing(file))
		notify_attributes(mount, node);
	if (file->handle.passthrough || file->handle.is_directory || append_only)
		return;
	/* A network filesystem's own open decides what is fresh, and its attributes may be old. */
	if (node->filesystem != FILESYSTEM_LOCAL)
		stamp = 0;
	/* The library's reads go past the cache, so its open need not be the one to drop it. */
	info->keep_cache =
		is_fresh_open(file->handle.flags) || (stamp && stamp == node->data_stamp);
	if (!info->keep_cache && stamp && times_are_settled(st))
		file->data_stamp = stamp;
}

/*
 * A mapping needs the size, and a write from when nothing could be cached has left the raise to its
 * reply, which the kernel may not have acted on yet. An append needs it too, also one by
 * RWF_APPEND. The reply to a creation has a size of its own.
 */
static void tell_size_to_writer(const struct open_file *file)
{
	struct open_inode *inode = file->inode;
	uint64_t size = size_or_zero(inode);
	bool has_floor = (file->handle.flags & (O_APPEND | O_CREAT)) == O_APPEND;
	bool may_lag = file->is_mappable_writer && !inode->cache.raised_size;

	size_floor_start(inode, has_floor ? size : 0);
	if (has_floor || (inode->node->writers > 1 && (may_lag || size > inode->node->known_size)))
		cache_catch_up_size(inode, size);
}

int caching_begin(struct operation_scope *scope, struct open_file *file,
		  struct fuse_file_info *info)
{
	struct mount *mount = scope->mount;
	struct node *node = file->inode->node;
	uint64_t attributes = 0;
	struct stat st = {0};
	bool append_only;
	int error;

	if (!mount->tree->immutable)
		stat_cached(mount, file->handle.fd, "", &st, &attributes);
	if (!mount->tree->immutable && node->filesystem != FILESYSTEM_LOCAL)
		fstat(file->handle.fd, &st);
	append_only = node->is_regular && attributes & STATX_ATTR_APPEND && !mount->tree->read_only;
	error = join_inode(scope, file, append_only, info);
	if (error)
		return error;
	file->is_mappable_writer = can_map_for_writing(file) && !file->handle.passthrough;
	count_writer(mount->tree, file, 1);
	count_reader(file, 1);
	if (is_writer(file))
		tell_size_to_writer(file);
	if (can_map_for_writing(file) && file->handle.passthrough)
		node->may_be_mapped = true;
	if (mount->tree->immutable) {
		info->keep_cache = !file->handle.passthrough;
		info->cache_readdir = file->handle.is_directory;
	} else {
		node->has_set_id = st.st_mode & (S_ISUID | S_ISGID);
		revalidate(mount, file, &st, append_only || file->inode->refuses_fills, info);
	}
	return 0;
}

void caching_end(struct open_file *file)
{
	struct open_inode *inode = file->inode;

	count_writer(inode->mount->tree, file, -1);
	count_reader(file, -1);
	pthread_mutex_lock(&inode->lock);
	LIST_REMOVE(file, link);
	guard_append_only(inode);
	passthrough_end(inode->mount, inode);
	pthread_mutex_unlock(&inode->lock);
}
