/* Keeps each open virtual file's text, and refuses a user who would fill the daemon with them. */
#include "fs/status/snapshots.h"

#include "engine/base/util.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define USER_SNAPSHOTS_MAX 1024
#define USER_BYTES_MAX (32 * MIB)

void snapshots_init(struct snapshots *snapshots)
{
	pthread_mutex_init(&snapshots->lock, NULL);
	LIST_INIT(&snapshots->open);
}

void snapshots_clear(struct snapshots *snapshots)
{
	for (struct snapshot *at = LIST_FIRST(&snapshots->open), *next; at; at = next) {
		next = LIST_NEXT(at, link);
		free(at);
	}
	pthread_mutex_destroy(&snapshots->lock);
}

static bool has_room(const struct snapshots *snapshots, uid_t user)
{
	const struct snapshot *snapshot;
	size_t count = 0, bytes = 0;

	LIST_FOREACH(snapshot, &snapshots->open, link) {
		if (snapshot->opener == user) {
			count++;
			bytes += snapshot->length;
		}
	}
	return count < USER_SNAPSHOTS_MAX && bytes < USER_BYTES_MAX;
}

int snapshot_open(struct snapshots *snapshots, uid_t opener, const char *text, size_t length,
		  struct snapshot **opened)
{
	struct snapshot *snapshot = malloc(sizeof(*snapshot) + length);
	bool admitted;

	if (!snapshot)
		return -ENOMEM;
	*snapshot = (struct snapshot){.opener = opener, .length = length};
	memcpy(snapshot->text, text, length);
	pthread_mutex_lock(&snapshots->lock);
	admitted = has_room(snapshots, opener);
	if (admitted)
		LIST_INSERT_HEAD(&snapshots->open, snapshot, link);
	pthread_mutex_unlock(&snapshots->lock);
	if (!admitted) {
		free(snapshot);
		return -ENFILE;
	}
	*opened = snapshot;
	return 0;
}

void snapshot_close(struct snapshots *snapshots, struct snapshot *snapshot)
{
	pthread_mutex_lock(&snapshots->lock);
	LIST_REMOVE(snapshot, link);
	pthread_mutex_unlock(&snapshots->lock);
	free(snapshot);
}
