/* Whether a file can be changed without its times showing that. */
#ifndef GDSFS_BASE_WRITERS_H
#define GDSFS_BASE_WRITERS_H

#include <stdbool.h>

/* Whether the first store to each page of a mapping is known to set the file's times at once. */
bool stores_set_times(int fd);
/*
 * Takes a read lease, for which the caller must own the file. Returns 0, -ETXTBSY while anyone has
 * the file open or mapped for writing, or another -errno. Until F_UNLCK, an open for writing waits,
 * or fails if it has O_NONBLOCK. Two threads must not do this on one descriptor at once.
 */
int lease_against_writers(int fd);

#endif
