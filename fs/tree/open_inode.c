/* Counts the references to open inodes. */
#include "fs/tree/open_inode.h"

#include "fs/tree/tree.h"

#include <stdlib.h>

/* Call it with the lock of the node table. */
static void add_inode(struct mount *mount, struct node *node)
{
	struct open_inode *inode = malloc(sizeof(*inode));

	if (!inode)
		return;
	*inode = (struct open_inode){
		.mount = mount,
		.node = node,
		.cache = {.resizing = PTHREAD_MUTEX_INITIALIZER,
			  .lock = PTHREAD_MUTEX_INITIALIZER,
			  .changed = PTHREAD_COND_INITIALIZER,
			  .fills = node->may_be_cached},
		.tail_readers = {.awaiting = PTHREAD_MUTEX_INITIALIZER,
				 .lock = PTHREAD_MUTEX_INITIALIZER},
		.lock = PTHREAD_MUTEX_INITIALIZER,
	};
	TAILQ_INIT(&inode->cache.changes);
	LIST_INSERT_HEAD(&mount->tree->open_inodes, inode, link);
	node->opened = inode;
	node->users++;
}

static struct open_inode *take_reference(struct mount *mount, struct node *node, bool may_add)
{
	struct open_inode *inode;

	pthread_mutex_lock(&mount->tree->nodes.lock);
	if (!node->opened && may_add)
		add_inode(mount, node);
	inode = node->opened;
	if (inode)
		inode->references++;
	pthread_mutex_unlock(&mount->tree->nodes.lock);
	return inode;
}

struct open_inode *open_inode_get(struct mount *mount, struct node *node)
{
	return take_reference(mount, node, true);
}

struct open_inode *open_inode_find(struct mount *mount, struct node *node)
{
	return take_reference(mount, node, false);
}

void open_inode_put(struct open_inode *inode)
{
	struct nodes *nodes;
	bool was_last;

	if (!inode)
		return;
	nodes = &inode->mount->tree->nodes;
	pthread_mutex_lock(&nodes->lock);
	was_last = --inode->references == 0;
	if (was_last) {
		LIST_REMOVE(inode, link);
		inode->node->opened = NULL;
	}
	pthread_mutex_unlock(&nodes->lock);
	if (!was_last)
		return;
	node_close(nodes, inode->node);
	stale_clear(&inode->cache.stale);
	pthread_mutex_destroy(&inode->lock);
	free(inode);
}
