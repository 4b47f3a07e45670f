/* Holds back a request that begins beyond the end of the file. */
#include "fs/tree/direct_appends.h"

#include "engine/base/threads.h"
#include "fs/tree/cache.h"

#include <errno.h>

#define PATIENCE_NS NS_PER_S

/*
 * If no earlier request turns up, the file was cut behind the mount. Or, if several have waited,
 * they may have held all the threads that it could get: then no order is safe.
 */
int direct_append_begin(struct open_file *file, uint64_t offset)
{
	struct direct_appends *appends = &file->direct_appends;
	struct cache_state *cache = &file->inode->cache;
	bool is_ahead = (int64_t)offset > backing_size(file->inode), is_alone;
	uint64_t deadline_ns = now_ns() + PATIENCE_NS, arrival;
	int error = 0;

	pthread_mutex_lock(&cache->lock);
	is_alone = appends->begun == appends->ended;
	arrival = ++appends->begun;
	while (appends->is_running ||
	       (is_ahead && appends->end != offset && now_ns() < deadline_ns)) {
		uint64_t ended = appends->ended;

		cond_wait_until(&cache->changed, &cache->lock,
				appends->is_running ? now_ns() + PATIENCE_NS : deadline_ns);
		if (appends->ended != ended && !appends->error)
			deadline_ns = now_ns() + PATIENCE_NS;
	}
	if (is_ahead && appends->end == offset)
		error = appends->error;
	else if (is_ahead && (!is_alone || appends->begun != arrival || appends->error))
		error = -ESTALE;
	appends->is_running = true;
	pthread_mutex_unlock(&cache->lock);
	return error;
}

void direct_append_end(struct open_file *file, struct span span, ssize_t result)
{
	struct direct_appends *appends = &file->direct_appends;
	struct cache_state *cache = &file->inode->cache;
	bool is_short = (uint64_t)result < span.end - span.start;

	pthread_mutex_lock(&cache->lock);
	appends->is_running = false;
	appends->ended++;
	appends->end = span.end;
	appends->error = result < 0 ? (int)result : is_short ? -ENOSPC : 0;
	pthread_cond_broadcast(&cache->changed);
	pthread_mutex_unlock(&cache->lock);
}
