/* Registered buffers. */
#ifndef GDSFS_CUFILE_BUFFERS_H
#define GDSFS_CUFILE_BUFFERS_H

#include "client/cufile/api.h"

/* Checks the arguments of a transfer, and that it stays within `base` if that is registered. */
CUfileOpError check_range(const void *base, off_t buffer_offset, size_t size, off_t file_offset);

/* Adds as integers, since `base` may be NULL or a device address. */
static inline void *buffer_at(const void *base, off_t buffer_offset)
{
	return (void *)((uintptr_t)base + (uintptr_t)buffer_offset);
}

#endif
