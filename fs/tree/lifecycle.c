/* Sets the passthrough filesystem up and takes it down. */
#include "fs/tree/lifecycle.h"

#include "engine/base/fd.h"
#include "fs/base/log.h"
#include "fs/base/reserved.h"
#include "fs/config/config.h"
#include "fs/tree/change.h"
#include "fs/tree/open.h"
#include "fs/tree/passthrough.h"
#include "fs/tree/sight.h"
#include "fs/tree/size_floor.h"
#include "fs/tree/tree.h"

#include <fcntl.h>
#include <stdlib.h>

#define CACHED_FDS_MAX 6144
/*
 * Read-ahead, write-back and releases in flight. Those that are stuck on one backing filesystem
 * count too, so the kernel's default of 12 would soon hold up the readers of all others.
 */
#define BACKGROUND_REQUESTS 1024

int tree_create(struct mount *mount, int backing_fd, size_t fd_budget,
		void (*unpin)(struct mount *mount, const struct stat *file))
{
	const struct config *config = settings_current(mount->settings);
	size_t cached_fds = clamp_u64(fd_budget / 8, 3, CACHED_FDS_MAX);
	size_t binds_max = clamp_u64(fd_budget / 32, 1, BINDS_MAX);
	struct sighting root = {.fd = backing_fd};
	struct tree *tree = malloc(sizeof(*tree));
	int error = tree ? sight_fd(mount, NULL, &root) : -ENOMEM;
	struct stat st;

	if (error) {
		close(backing_fd);
		free(tree);
		return error;
	}
	*tree = (struct tree){
		.immutable = config->immutable,
		.read_only = config->read_only,
		.is_shared = config->allow_other && mount->rights->can_switch,
		.unpin = unpin,
		.budget = {.total = (int64_t)(fd_budget - cached_fds - binds_max),
			   .owner = mount->owner},
		.binds = {.lock = PTHREAD_MUTEX_INITIALIZER, .max = binds_max},
		.unreadable_page =
			mmap(NULL, page_size(), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
		.retries.lock = PTHREAD_MUTEX_INITIALIZER,
		.pipes.lock = PTHREAD_MUTEX_INITIALIZER,
		.umask_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	waiters_init(&tree->waiters, mount->owner);
	nodes_init(&tree->nodes, &root, cached_fds);
	root_memory_init(&tree->root_memory, backing_fd, &root.st);
	mount->tree = tree;
	if (tree->unreadable_page == MAP_FAILED)
		return -ENOMEM;
	if (fstatat(backing_fd, VIRTUAL_FOLDER, &st, AT_SYMLINK_NOFOLLOW) == 0)
		log_event(mount->log, LOG_WARNING, LOG_EVERYONE,
			  "%s/" VIRTUAL_FOLDER " is left untouched, but hidden by the mount's own",
			  mount->backing_path);
	return 0;
}

/*
 * Not FUSE_CAP_ATOMIC_O_TRUNC: with that, the kernel truncates outside its lock on the inode, and
 * before Landlock has had its say.
 */
void tree_negotiate(struct mount *mount, struct fuse_conn_info *connection)
{
	struct tree *tree = mount->tree;
	unsigned int wanted = FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO | FUSE_CAP_DONT_MASK |
			      FUSE_CAP_POSIX_ACL | FUSE_CAP_POSIX_LOCKS | FUSE_CAP_FLOCK_LOCKS |
			      FUSE_CAP_IOCTL_DIR | FUSE_CAP_SPLICE_WRITE;

	wanted |= tree->immutable ? FUSE_CAP_CACHE_SYMLINKS : FUSE_CAP_AUTO_INVAL_DATA;
	if (root_of(&tree->nodes)->filesystem == FILESYSTEM_LOCAL)
		wanted |= FUSE_CAP_READDIRPLUS;
	connection->want = wanted & connection->capable;
	connection->max_write = REQUEST_SIZE_MAX;
	connection->max_background = BACKGROUND_REQUESTS;
	tree->can_splice = connection->want & FUSE_CAP_SPLICE_WRITE;
	tree->no_passthrough = passthrough_negotiate(mount, connection);
}

/* Takes a reference to the first inode after `inode`, or from the start, that may have stores. */
static struct open_inode *next_dirty(struct tree *tree, struct open_inode *inode)
{
	pthread_mutex_lock(&tree->nodes.lock);
	inode = inode ? LIST_NEXT(inode, link) : LIST_FIRST(&tree->open_inodes);
	while (inode && !inode->node->mappable_writers)
		inode = LIST_NEXT(inode, link);
	if (inode)
		inode->references++;
	pthread_mutex_unlock(&tree->nodes.lock);
	return inode;
}

void tree_write_back(struct mount *mount)
{
	struct tree *tree = mount->tree;

	for (struct open_inode *inode = next_dirty(tree, NULL), *next; inode; inode = next) {
		cache_flush(mount, inode->node, WHOLE_FILE);
		next = next_dirty(tree, inode);
		open_inode_put(inode);
	}
}

void tree_stop(struct mount *mount)
{
	waiters_stop(&mount->tree->waiters);
}

void tree_destroy(struct mount *mount)
{
	struct tree *tree = mount->tree;

	if (!tree)
		return;
	while (!LIST_EMPTY(&tree->open_inodes))
		file_end(mount, LIST_FIRST(&LIST_FIRST(&tree->open_inodes)->files));
	pipes_close_spare(&tree->pipes);
	nodes_destroy(&tree->nodes);
	if (tree->unreadable_page != MAP_FAILED)
		munmap(tree->unreadable_page, page_size());
	free(tree);
	mount->tree = NULL;
}

void tree_hold(struct mount *mount, fuse_ino_t inode, struct ticket *ticket)
{
	struct node *node = node_of(&mount->tree->nodes, inode);

	node_hold(&mount->tree->nodes, node);
	if (ticket) {
		ticket->device = node->identity.device;
		ticket->file = node->is_regular ? &node->load : NULL;
	}
}

void tree_drop(struct mount *mount, fuse_ino_t inode)
{
	node_drop(&mount->tree->nodes, node_of(&mount->tree->nodes, inode));
}

bool tree_is_next_append(struct mount *mount, fuse_ino_t inode, uint64_t offset)
{
	return size_floor_is(mount, node_of(&mount->tree->nodes, inode), offset);
}

int tree_recall_root(struct mount *mount, enum root_query query, void *answer, size_t room)
{
	return root_recall(&mount->tree->root_memory, query, answer, room);
}
