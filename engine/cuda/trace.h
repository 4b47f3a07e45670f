/* NVTX ranges, for Nsight. They cost a branch unless a profiler is attached. */
#ifndef GDSFS_CUDA_TRACE_H
#define GDSFS_CUDA_TRACE_H

/* Ranges nest, and end on the thread that began them. */
void trace_begin(const char *name);
void trace_end(void);

#endif
