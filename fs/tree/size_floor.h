/*
 * The kernel sends an append with the size that it knows as its offset, and that size may be old.
 * The floor is what it knows at least, for as long as the file is open for writing. So a request
 * with O_APPEND that is at the floor follows no other, and one below it is no append.
 */
#ifndef GDSFS_TREE_SIZE_FLOOR_H
#define GDSFS_TREE_SIZE_FLOOR_H

#include "fs/tree/open_inode.h"

/* For the open of a file that is counted as a writer, before the kernel is told of `size`. */
void size_floor_start(struct open_inode *inode, uint64_t size);
/* Call it with any size that the kernel is about to be given. The node need only be held. */
void size_floor_lower(struct mount *mount, struct node *node, uint64_t size);
/* Call it before the reply to an append that brings the kernel to `size`. */
void size_floor_raise(struct open_inode *inode, uint64_t size);
/* It never blocks, and the node need only be held. */
bool size_floor_is(struct mount *mount, const struct node *node, uint64_t size);

#endif
