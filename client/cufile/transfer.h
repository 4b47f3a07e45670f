/* How the end of a transfer is told to a cuFile program. */
#ifndef GDSFS_CUFILE_TRANSFER_H
#define GDSFS_CUFILE_TRANSFER_H

#include "client/cufile/api.h"

/* The cuFile error that a positive errno of libgdsfs stands for, or 0 if it is the storage's. */
CUfileOpError transfer_error_code(int error);

/* What cuFileRead returns for a positive errno: minus that cuFile error, or else -1. */
ssize_t transfer_failure(int error);

#endif
