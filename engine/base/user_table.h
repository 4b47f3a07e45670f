/* Memory that all of a user's processes share, for hints whose loss or corruption costs only speed.
 */
#ifndef GDSFS_BASE_USER_TABLE_H
#define GDSFS_BASE_USER_TABLE_H

#include <stddef.h>

/*
 * Maps /dev/shm/gdsfs-NAME-UID, which is all zero at first. Without a name, or where that file
 * cannot be had or is not the user's alone, the memory is private. Returns NULL without memory.
 */
void *user_table_map(const char *name, size_t size);

#endif
