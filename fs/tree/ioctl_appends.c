/*
 * Of all appends, only one by ioctl runs outside the kernel's lock on the inode. An append by
 * RWF_APPEND that comes meanwhile is aimed at the old end, and FUSE sends it as a plain write. So
 * an append by ioctl has the file to itself, and its bytes stay known until no such write is left.
 */
#include "fs/tree/change.h"
#include "fs/tree/tree.h"

/* Call it with the lock. Returns an earlier ioctl that may have appended the byte, or NULL. */
static struct change *find_append(const struct change *change, uint64_t offset)
{
	struct change *earlier = TAILQ_FIRST(&change->inode->cache.changes);

	while (earlier != change &&
	       !spans_overlap(earlier->appended, (struct span){offset, offset + 1}))
		earlier = TAILQ_NEXT(earlier, link);
	return earlier == change ? NULL : earlier;
}

void ioctl_appends_delimit(struct change *change)
{
	struct change *endless;
	uint64_t size;

	if (!is_ioctl_append(change) && !find_append(change, INT64_MAX))
		return;
	pthread_mutex_unlock(&change->inode->cache.lock);
	size = size_or_zero(change->inode);
	pthread_mutex_lock(&change->inode->cache.lock);
	endless = find_append(change, INT64_MAX);
	if (endless)
		endless->appended.end = size;
	if (is_ioctl_append(change))
		change->appended = (struct span){size, UINT64_MAX};
}

bool ioctl_appends_cover(const struct change *change, uint64_t offset)
{
	bool meets;

	pthread_mutex_lock(&change->inode->cache.lock);
	meets = find_append(change, offset);
	pthread_mutex_unlock(&change->inode->cache.lock);
	return meets;
}

/* An asynchronous write lets go of the kernel's lock once it is queued. */
void ioctl_append_await_writers(const struct change *change)
{
	struct mount *mount = change->inode->mount;
	const struct node *node = change->inode->node;

	notify_await_lock(mount, node);
	calls_await_writes(mount->calls, node_id(&mount->tree->nodes, node), OTHER_WRITES);
}
