/* Reopens nodes by name, and notices names that have changed behind the mount. */
#include "fs/tree/resolve.h"

#include "engine/base/machine.h"
#include "fs/tree/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>

#ifndef AT_HANDLE_FID
#define AT_HANDLE_FID 0x200 /* Linux 6.5: a handle that only identifies, on any filesystem */
#endif

#define CHECKED_LEVELS_MAX 256
#define RETRY_LIFE_NS NS_PER_S

static enum filesystem filesystem_of(int fd)
{
	struct statfs st;

	if (storage_kind_of(fd) != STORAGE_REMOTE)
		return FILESYSTEM_LOCAL;
	return fstatfs(fd, &st) == 0 && st.f_type == FUSE_MAGIC ? FILESYSTEM_FUSE
								: FILESYSTEM_NETWORK;
}

/*
 * Filesystems give a deleted file's number to the next new one, but not its file handle. FUSE's
 * handles are of no use: they change whenever the kernel drops the inode from its cache.
 */
static uint64_t generation_of(const struct sighting *sighting)
{
	union {
		struct file_handle handle;
		char room[sizeof(struct file_handle) + MAX_HANDLE_SZ];
	} buffer = {.handle.handle_bytes = MAX_HANDLE_SZ};
	struct file_handle *handle = &buffer.handle;
	uint64_t hash = hash_mix(0, sighting->st.st_mode & S_IFMT);
	int mount_id;

	if (name_to_handle_at(sighting->fd, "", handle, &mount_id, AT_EMPTY_PATH) < 0 &&
	    name_to_handle_at(sighting->fd, "", handle, &mount_id, AT_EMPTY_PATH | AT_HANDLE_FID) <
		    0)
		return hash;
	for (unsigned int i = 0;
	     sighting->filesystem != FILESYSTEM_FUSE && i < handle->handle_bytes; i++)
		hash = hash_mix(hash, handle->f_handle[i]);
	return hash_mix(hash, (uint64_t)mount_id);
}

int sight_fd(const struct node *near, struct sighting *sighting)
{
	if (fstat(sighting->fd, &sighting->st) < 0)
		return -errno;
	sighting->filesystem = near && near->identity.device == sighting->st.st_dev
				       ? (enum filesystem)near->filesystem
				       : filesystem_of(sighting->fd);
	sighting->identity = (struct identity){.device = sighting->st.st_dev,
					       .inode = sighting->st.st_ino,
					       .generation = generation_of(sighting)};
	return 0;
}

static int sight_name(const struct node *parent, const char *name, int flags,
		      struct sighting *sighting)
{
	close_fd(&sighting->fd);
	sighting->fd = openat(parent->fd, name, O_PATH | O_NOFOLLOW | O_CLOEXEC | flags);
	return sighting->fd < 0 ? -errno : sight_fd(parent, sighting);
}

int sight_entry(struct mount *mount, const struct node *parent, const char *name,
		struct sighting *sighting)
{
	int error;

	*sighting = (struct sighting){.fd = -1, .begun_ns = now_ns()};
	error = is_dot_or_dot_dot(name) ? -ENOENT : sight_name(parent, name, 0, sighting);
	/* Only O_DIRECTORY enters an automount point, as of autofs and NFS. Those have no disk. */
	if (!error && S_ISDIR(sighting->st.st_mode) && major(sighting->st.st_dev) == 0) {
		error = sight_name(parent, name, O_DIRECTORY, sighting);
		if (error == -ENOTDIR)
			error = sight_name(parent, name, 0, sighting);
	}
	/* The mount itself, bound into its backing directory. */
	if (!error && sighting->st.st_dev == mount->device)
		error = -ELOOP;
	if (error)
		close_fd(&sighting->fd);
	return error;
}

/* A server that squashes root refuses the daemon what it allows the directory's owner. */
static int sight_as_owner(struct mount *mount, const struct node *parent, const char *name,
			  struct sighting *sighting)
{
	struct stat st;
	int error;

	if (!mount->tree->rights.can_switch || fstat(parent->fd, &st) < 0 ||
	    caller_enter(mount, &(struct caller){.uid = st.st_uid, .gid = st.st_gid}))
		return -EACCES;
	error = sight_entry(mount, parent, name, sighting);
	caller_leave(mount);
	return error;
}

/* Makes the thread a user of the node, if the name in the open directory leads to it. */
static int open_at(struct mount *mount, struct node *node, const struct place *place)
{
	struct sighting sighting;
	int error = sight_entry(mount, place->parent, place->name, &sighting);

	if (error == -EACCES)
		error = sight_as_owner(mount, place->parent, place->name, &sighting);
	if (error)
		return error == -ENOENT ? -ESTALE : error;
	if (memcmp(&sighting.identity, &node->identity, sizeof(node->identity)) != 0) {
		close(sighting.fd);
		return -ESTALE;
	}
	node_adopt(&mount->tree->nodes, node, sighting.fd);
	return 0;
}

/* Returns 1 if it made the thread a user of the child, 0 to start again, or -errno. */
static int open_child(struct mount *mount, const struct node *parent, struct node *child)
{
	struct nodes *nodes = &mount->tree->nodes;
	struct place place;
	int result = 0;

	node_place(nodes, child, &place);
	if (place.parent && place.parent == parent) {
		result = open_at(mount, child, &place);
		if (!result)
			result = 1;
		else if (result == -ESTALE && node_has_left(nodes, child, &place))
			result = 0;
	}
	node_drop(nodes, place.parent);
	return result;
}

int node_open(struct mount *mount, struct node *node)
{
	struct nodes *nodes = &mount->tree->nodes;
	struct node *reached = NULL; /* in use, so that the next step finds it open */

	for (;;) {
		struct node *next;
		struct node *nearest = node_use_nearest(nodes, node, &next);
		int result;

		node_close(nodes, reached);
		if (!next)
			return nearest ? 0 : -ESTALE;
		result = open_child(mount, nearest, next);
		reached = result > 0 ? next : NULL;
		node_drop(nodes, next);
		node_close(nodes, nearest);
		if (result < 0 || reached == node)
			return result < 0 ? result : 0;
	}
}

/*
 * A new size counts as a change too. Only a lookup makes the kernel take it in at once, and mmap,
 * sendfile and copy_file_range go by the size that it has. A file that is being written through the
 * mount is left alone: the kernel knows of those writes, and not every open is repeated.
 */
static bool name_has_changed(struct mount *mount, struct node *node, const struct place *place)
{
	struct nodes *nodes = &mount->tree->nodes;
	struct stat st;
	bool changed;

	if (node_open(mount, place->parent))
		return false; /* the check of a higher level will tell */
	if (fstatat(place->parent->fd, place->name, &st, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) < 0)
		changed = errno == ENOENT || errno == ESTALE;
	else
		changed = st.st_ino != node->identity.inode || st.st_dev != node->identity.device ||
			  (S_ISREG(st.st_mode) && !place->has_writer &&
			   st.st_size != node->known_size);
	node_close(nodes, place->parent);
	return changed && !node_has_left(nodes, node, place);
}

/* Trusts the names that have been looked up since `trusted_ns`. */
static bool path_has_changed(struct mount *mount, struct node *node, uint64_t trusted_ns)
{
	struct nodes *nodes = &mount->tree->nodes;
	struct node *held = NULL;
	bool changed = false;

	for (int level = 0; node && node != &nodes->root && !changed && level < CHECKED_LEVELS_MAX;
	     level++) {
		struct place place;

		node_place(nodes, node, &place);
		if (place.named_ns < trusted_ns)
			changed = place.alias_may_be_cached ||
				  (place.parent && place.name_may_be_cached &&
				   name_has_changed(mount, node, &place));
		node_drop(nodes, held);
		node = held = place.parent;
	}
	node_drop(nodes, held);
	return changed;
}

/* Returns the thread's entry, or one that is all zero, and frees its slot if asked. */
static struct retry find_retry(fuse_req_t request, bool end)
{
	struct retries *retries = &tree_of(request)->retries;
	uint64_t expired_ns = now_ns() - RETRY_LIFE_NS;
	struct retry found = {0};

	if (retries->latest_ns <= expired_ns)
		return found;
	pthread_mutex_lock(&retries->lock);
	for (struct retry *slot = retries->slots; slot < retries->slots + RETRY_SLOTS; slot++) {
		if (slot->thread == fuse_req_ctx(request)->pid && slot->since_ns > expired_ns) {
			found = *slot;
			slot->since_ns = end ? 0 : slot->since_ns;
			break;
		}
	}
	pthread_mutex_unlock(&retries->lock);
	return found;
}

/* Takes the thread's own slot, or else the oldest. Those outside the pid namespace all count as 0.
 */
static void add_retry(fuse_req_t request, bool for_path)
{
	struct retries *retries = &tree_of(request)->retries;
	pid_t thread = fuse_req_ctx(request)->pid;
	struct retry *chosen = retries->slots;

	pthread_mutex_lock(&retries->lock);
	for (struct retry *slot = retries->slots; slot < retries->slots + RETRY_SLOTS; slot++) {
		if (thread && slot->thread == thread) {
			chosen = slot;
			break;
		}
		if (slot->since_ns < chosen->since_ns)
			chosen = slot;
	}
	*chosen = (struct retry){.thread = thread, .for_path = for_path, .since_ns = now_ns()};
	retries->latest_ns = chosen->since_ns;
	pthread_mutex_unlock(&retries->lock);
}

void expect_repetition(fuse_req_t request)
{
	add_retry(request, false);
}

bool is_repeated_request(fuse_req_t request)
{
	return find_retry(request, false).since_ns;
}

int node_check_path(fuse_req_t request, struct node *node)
{
	struct retry retry = find_retry(request, true);

	if (tree_of(request)->immutable || retry.for_path ||
	    !path_has_changed(mount_of(request), node,
			      retry.since_ns ? retry.since_ns : UINT64_MAX))
		return 0;
	add_retry(request, true);
	return -ESTALE;
}
