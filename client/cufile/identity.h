/* Which release of libcufile this library stands in for. */
#ifndef GDSFS_CUFILE_IDENTITY_H
#define GDSFS_CUFILE_IDENTITY_H

#include <stdbool.h>

/* Whether the program's CUfileStatsLevel1_t has the fields that 1.19 added. */
bool expects_vector_stats(void);

#endif
