/* Spreads numbered pieces of work over threads. */
#ifndef GDSFS_BENCH_PARALLEL_H
#define GDSFS_BENCH_PARALLEL_H

#include <stdint.h>

#define PARALLEL_MAX 64

/* Does one piece on the thread with this number. Returns 0 or a negative errno. */
typedef int parallel_work(void *argument, unsigned int thread, uint64_t piece);

/* The CPUs that this process may use, up to PARALLEL_MAX. */
unsigned int parallel_cpus(void);
/* Does pieces 0 to count - 1, with the caller as thread 0. Stops at an error, and returns it. */
int parallel_for(unsigned int threads, uint64_t count, parallel_work *work, void *argument);

#endif
