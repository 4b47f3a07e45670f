/* A few pipes, through which reads pass from the backing file's page cache without a copy. */
#ifndef GDSFS_TREE_PIPES_H
#define GDSFS_TREE_PIPES_H

#include "engine/base/util.h"

#include <pthread.h>

/* The largest read or write. With its header, it fits the 1 MiB pipe that any user may have. */
#define REQUEST_SIZE_MAX (512 * KIB)
#define PIPES_MAX 8

struct pipe {
	int out, in;
};

struct pipes {
	pthread_mutex_t lock; /* guards all that follows */
	struct pipe spare[PIPES_MAX];
	unsigned int spare_count;
	unsigned int count;
};

/* Takes an empty pipe with room for any request. Returns false if none is to be had. */
bool pipes_take(struct pipes *pipes, struct pipe *pipe);
void pipes_return(struct pipes *pipes, struct pipe *pipe);
/* Closes those that are not taken: their pages count against a limit of the daemon's user. */
void pipes_close_spare(struct pipes *pipes);

#endif
