/* uthash, set up so that it does not end the process for want of memory. Never include it directly.
 */
#ifndef GDSFS_BASE_HASH_H
#define GDSFS_BASE_HASH_H

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

/* Ask after each HASH_ADD. If it is false, the item is in no table. */
#define hash_was_added(item) ((item)->hh.tbl != NULL)

#endif
