/* Moves the floor, under the lock of the inode's cache. When in doubt it stays low. */
#include "fs/tree/size_floor.h"

#include "fs/tree/tree.h"

/* Another writer may have taken the kernel's size already, and be on its way. */
void size_floor_start(struct open_inode *inode, uint64_t size)
{
	struct cache_state *cache = &inode->cache;

	pthread_mutex_lock(&cache->lock);
	cache->size_floor = inode->node->writers == 1 ? size : min_u64(cache->size_floor, size);
	pthread_mutex_unlock(&cache->lock);
}

void size_floor_lower(struct mount *mount, struct node *node, uint64_t size)
{
	struct open_inode *inode = node->writers ? open_inode_find(mount, node) : NULL;

	if (!inode)
		return;
	pthread_mutex_lock(&inode->cache.lock);
	inode->cache.size_floor = min_u64(inode->cache.size_floor, size);
	pthread_mutex_unlock(&inode->cache.lock);
	open_inode_put(inode);
}

void size_floor_raise(struct open_inode *inode, uint64_t size)
{
	pthread_mutex_lock(&inode->cache.lock);
	inode->cache.size_floor = max_u64(inode->cache.size_floor, size);
	pthread_mutex_unlock(&inode->cache.lock);
}

bool size_floor_is(struct mount *mount, const struct node *node, uint64_t size)
{
	bool is_equal;

	pthread_mutex_lock(&mount->tree->nodes.lock);
	is_equal = node->opened && node->opened->cache.size_floor == size;
	pthread_mutex_unlock(&mount->tree->nodes.lock);
	return is_equal;
}
