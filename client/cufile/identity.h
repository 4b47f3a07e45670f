/* Which release of libcufile this library stands in for. */
#ifndef GDSFS_CUFILE_IDENTITY_H
#define GDSFS_CUFILE_IDENTITY_H

#include <stdbool.h>

/*
 * Whether the program's CUfileStatsLevel1_t has the fields that 1.19 added. It needs the driver's
 * lock, which keeps a fork from catching it with the dynamic linker's lock taken.
 */
bool expects_vector_stats(void);

#endif
