/* What the link and the storage reach without gdsfs. Each gives GB/s, or 0 if it cannot tell. */
#ifndef GDSFS_CLI_BENCH_LIMITS_H
#define GDSFS_CLI_BENCH_LIMITS_H

#include <stdint.h>

/* Overwrites `buffer`, which is on this GPU. */
double measure_link(int gpu, void *buffer, uint64_t size);
/* `size` is a multiple of 4 KiB. */
double measure_storage(const char *path, uint64_t size);

#endif
