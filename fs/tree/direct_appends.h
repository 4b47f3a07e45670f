/*
 * The kernel cuts an asynchronous O_DIRECT append into requests that it sends all at once. They
 * must land in the order of their offsets, whichever thread gets to run first.
 */
#ifndef GDSFS_TREE_DIRECT_APPENDS_H
#define GDSFS_TREE_DIRECT_APPENDS_H

#include "fs/tree/open_file.h"
#include "fs/tree/stale.h"

/* Waits for the request that ends at `offset`, if there is one. Returns 0, that one's error,
 * or -ESTALE. */
int direct_append_begin(struct open_file *file, uint64_t offset);
/* Call it whatever the first has returned. `result` is the request's count, or -errno. */
void direct_append_end(struct open_file *file, struct span span, ssize_t result);

#endif
