/* Sets the passthrough filesystem up and takes it down, and answers the rest of gdsfsd. */
#include "fs/tree/tree.h"

#include "engine/base/fd.h"
#include "fs/config/config.h"
#include "fs/status/log.h"
#include "fs/status/virtual.h"
#include "fs/tree/passthrough.h"

#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>

#define CACHED_FDS_MAX 4096
/* Read-ahead, write-back and releases in flight. The kernel's default of 12 starves many readers.
 */
#define BACKGROUND_REQUESTS 128

int tree_create(struct mount *mount, int backing_fd, size_t fd_budget)
{
	const struct config *config = settings_current(mount->settings);
	size_t cached_fds = clamp_u64(fd_budget / 8, 1, CACHED_FDS_MAX);
	struct sighting root = {.fd = backing_fd};
	struct tree *tree = malloc(sizeof(*tree));
	int error = tree ? sight_fd(NULL, &root) : -ENOMEM;
	struct stat st;

	if (error) {
		close(backing_fd);
		free(tree);
		return error;
	}
	*tree = (struct tree){
		.immutable = config->immutable,
		.read_only = config->read_only,
		.budget = {.total = (int64_t)(fd_budget - cached_fds), .owner = mount->owner},
		.retries.lock = PTHREAD_MUTEX_INITIALIZER,
		.pipes.lock = PTHREAD_MUTEX_INITIALIZER,
		.waiters = {.lock = PTHREAD_MUTEX_INITIALIZER, .ended = PTHREAD_COND_INITIALIZER},
		.umask_lock = PTHREAD_MUTEX_INITIALIZER,
	};
	nodes_init(&tree->nodes, &root, cached_fds);
	mount->tree = tree;
	if (fstatat(backing_fd, VIRTUAL_FOLDER, &st, AT_SYMLINK_NOFOLLOW) == 0)
		log_event(mount->log, LOG_WARNING, LOG_EVERYONE,
			  "%s/" VIRTUAL_FOLDER " is left untouched, but hidden by the mount's own",
			  mount->backing_path);
	return daemon_rights_read(&tree->rights);
}

void tree_negotiate(struct mount *mount, struct fuse_conn_info *connection)
{
	struct tree *tree = mount->tree;
	unsigned int wanted = FUSE_CAP_ASYNC_READ | FUSE_CAP_ASYNC_DIO | FUSE_CAP_ATOMIC_O_TRUNC |
			      FUSE_CAP_DONT_MASK | FUSE_CAP_POSIX_ACL | FUSE_CAP_POSIX_LOCKS |
			      FUSE_CAP_FLOCK_LOCKS | FUSE_CAP_IOCTL_DIR | FUSE_CAP_PARALLEL_DIROPS |
			      FUSE_CAP_READDIRPLUS | FUSE_CAP_SPLICE_WRITE;

	wanted |= tree->immutable ? FUSE_CAP_CACHE_SYMLINKS : FUSE_CAP_AUTO_INVAL_DATA;
	/* Over a network, attributes cost a round trip each: fetch them only if they get used. */
	if (tree->nodes.root.filesystem != FILESYSTEM_LOCAL)
		wanted |= FUSE_CAP_READDIRPLUS_AUTO;
	connection->want = wanted & connection->capable;
	connection->max_write = REQUEST_SIZE_MAX;
	connection->max_background = BACKGROUND_REQUESTS;
	tree->can_splice = connection->want & FUSE_CAP_SPLICE_WRITE;
	tree->no_passthrough = passthrough_negotiate(mount, connection);
}

void tree_tidy(struct mount *mount)
{
	struct tree *tree = mount->tree;
	size_t count = nodes_expire(&tree->nodes);

	pipes_close_spare(&tree->pipes);
	if (count < tree->peak_nodes / 2) {
		malloc_trim(0);
		tree->peak_nodes = 0;
	}
	tree->peak_nodes = max_u64(tree->peak_nodes, count);
}

/* Takes a reference to the first inode after `inode`, or from the start, that may have stores. */
static struct open_inode *next_dirty(struct tree *tree, struct open_inode *inode)
{
	pthread_mutex_lock(&tree->nodes.lock);
	inode = inode ? LIST_NEXT(inode, link) : LIST_FIRST(&tree->open_inodes);
	while (inode && !inode->mappable_writers)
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
		fuse_lowlevel_notify_inval_inode(mount->session, node_id(&tree->nodes, inode->node),
						 0, 0);
		next = next_dirty(tree, inode);
		open_inode_put(tree, inode);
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
	caller_release(&tree->rights.self);
	free(tree);
	mount->tree = NULL;
}

int tree_open_path(struct mount *mount, fuse_ino_t inode)
{
	struct nodes *nodes = &mount->tree->nodes;
	struct node *node = node_of(nodes, inode);
	int fd = node_open(mount, node);

	if (fd < 0)
		return fd;
	fd = fcntl(node->fd, F_DUPFD_CLOEXEC, 0);
	fd = fd < 0 ? -errno : fd;
	node_close(nodes, node);
	return fd;
}

int tree_path(struct mount *mount, fuse_ino_t inode, char *path, size_t size)
{
	struct nodes *nodes = &mount->tree->nodes;

	return node_path(nodes, node_of(nodes, inode), path, size);
}

bool tree_may_be_dirty(struct mount *mount, fuse_ino_t inode)
{
	struct nodes *nodes = &mount->tree->nodes;
	const struct node *node = node_of(nodes, inode);
	bool may_be_dirty;

	pthread_mutex_lock(&nodes->lock);
	may_be_dirty = node->opened && node->opened->mappable_writers;
	pthread_mutex_unlock(&nodes->lock);
	return may_be_dirty;
}

fuse_ino_t tree_dirty_inode(struct mount *mount, const struct stat *backing)
{
	struct tree *tree = mount->tree;
	const struct open_inode *inode;
	fuse_ino_t found = 0;

	pthread_mutex_lock(&tree->nodes.lock);
	LIST_FOREACH(inode, &tree->dirty_inodes, dirty_link)
		if (inode->node->identity.inode == backing->st_ino &&
		    inode->node->identity.device == backing->st_dev)
			found = node_id(&tree->nodes, inode->node);
	pthread_mutex_unlock(&tree->nodes.lock);
	return found;
}

void tree_extend(struct mount *mount, fuse_ino_t inode, uint64_t end)
{
	struct fuse_bufvec last = FUSE_BUFVEC_INIT(1);
	int path_fd = tree_open_path(mount, inode);
	int fd = path_fd < 0 ? -1 : fd_reopen(path_fd, O_RDONLY | O_NONBLOCK);
	struct stat st;
	char byte;

	last.buf[0].mem = &byte;
	/* Beyond the end of the range, a mapping may hold a newer byte than the backing file. */
	if (fd >= 0 && fstat(fd, &st) == 0 && st.st_size && (uint64_t)st.st_size <= end &&
	    pread(fd, &byte, 1, st.st_size - 1) == 1)
		fuse_lowlevel_notify_store(mount->session, inode, st.st_size - 1, &last, 0);
	close_fd(&fd);
	close_fd(&path_fd);
}

uint64_t tree_identity(struct mount *mount, fuse_ino_t inode)
{
	const struct identity *identity = &node_of(&mount->tree->nodes, inode)->identity;

	return hash_mix(hash_mix(identity->generation, identity->device), identity->inode);
}

bool tree_has_passthrough(struct mount *mount, char *why_not, size_t size)
{
	if (mount->tree->no_passthrough)
		snprintf(why_not, size, "%s", mount->tree->no_passthrough);
	return !mount->tree->no_passthrough;
}
