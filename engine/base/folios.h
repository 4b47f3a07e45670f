/*
 * Reads that are not in order, and POSIX_FADV_WILLNEED, fill the page cache with folios of one
 * page. The next read of those takes 2 to 3 times the CPU time, and each later one up to 1.5.
 */
#ifndef GDSFS_BASE_FOLIOS_H
#define GDSFS_BASE_FOLIOS_H

#include "engine/base/util.h"

#define HUGE_FOLIO (2 * MIB)

/*
 * Reads the huge folios that overlap the range into the page cache, and waits for them. It may read
 * less or nothing: before Linux 5.18, or if the file is not on a local disk.
 */
void folios_load(int fd, uint64_t offset, uint64_t length);

#endif
