/*
 * Tells a thread that is stuck in NVIDIA's libraries from one that waits for storage. Like the
 * drivers that it watches, its state is the process's. It does nothing until it is started.
 */
#ifndef GDSFS_CUDA_WATCH_H
#define GDSFS_CUDA_WATCH_H

#include <stdint.h>

/* Call it before any thread is started. */
void watch_start(void);
int watch_begin(void);
void watch_end(int ticket);
/* The age of the oldest call that has not returned, or 0. */
uint64_t watch_longest_ns(void);

#endif
