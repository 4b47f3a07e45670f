/* Finds NVIDIA's libcufile, and keeps its types out of the rest of the engine. */
#ifndef GDSFS_DMA_LOADER_H
#define GDSFS_DMA_LOADER_H

#include <cufile.h>
#include <stddef.h>

struct cufile_functions {
	void *library;
	__typeof__(cuFileDriverOpen) *driver_open;
	__typeof__(cuFileHandleRegister) *handle_register;
	__typeof__(cuFileHandleDeregister) *handle_deregister;
	__typeof__(cuFileBufRegister) *buffer_register;
	__typeof__(cuFileBufDeregister) *buffer_deregister;
	__typeof__(cuFileRead) *read;
	__typeof__(cuFileWrite) *write;
};

/*
 * Loads `name`, or if that is empty the first of the usual names that is neither a stub nor gdsfs's
 * own drop-in. It calls nothing in it. Returns 0 with the path in `detail`, or -ENOENT with what
 * was tried.
 */
int cufile_load(const char *name, struct cufile_functions *functions, char *detail, size_t size);

#endif
