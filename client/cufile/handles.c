/* Registers files. A handle is a number, never a pointer, so that a stale one gets an error. */
#include "client/cufile/handles.h"

#include "client/cufile/parameters.h"
#include "client/cufile/stats.h"
#include "engine/base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>

_Static_assert(sizeof(CUfileHandle_t) == 8, "a handle holds a serial number and a descriptor");

static CUfileHandle_t new_name(int fd)
{
	static atomic_ulong serial;

	return (CUfileHandle_t)((serial++ % INT32_MAX + 1) << 32 | (uint32_t)fd);
}

struct handle *handle_get(CUfileHandle_t name)
{
	struct handle *handle = (struct handle *)record_get(TABLE_FILES, (uint32_t)(uintptr_t)name);

	if (handle && handle->name != name) {
		record_put(&handle->record);
		return NULL;
	}
	return handle;
}

static void destroy_handle(struct record *record)
{
	struct handle *handle = container_of(record, struct handle, record);

	gdsfs_file_close(handle->file);
	free(handle);
}

static CUfileOpError check_descriptor(const CUfileDescr_t *description)
{
	struct stat st;
	int flags;

	if (description->type != CU_FILE_HANDLE_TYPE_OPAQUE_FD)
		return CU_FILE_IO_NOT_SUPPORTED;
	flags = fcntl(description->handle.fd, F_GETFL);
	if (flags < 0 || fstat(description->handle.fd, &st) < 0)
		return CU_FILE_INVALID_VALUE;
	if (!S_ISREG(st.st_mode))
		return CU_FILE_INVALID_FILE_TYPE;
	/* An append would ignore the offset that every cuFile write has. */
	if (flags & (O_APPEND | O_PATH))
		return CU_FILE_INVALID_FILE_OPEN_FLAG;
	return CU_FILE_SUCCESS;
}

/* libgdsfs keeps a descriptor of its own, so the program may close this one at any time. */
static CUfileOpError borrow_file(int fd, struct gdsfs_file **file)
{
	switch (gdsfs_file_borrow(driver_context(), fd, file)) {
	case 0:
		return CU_FILE_SUCCESS;
	case -ENOMEM:
		return NO_MEMORY_ERROR;
	case -EACCES:
	case -EPERM:
		return CU_FILE_PERMISSION_DENIED;
	default:
		return CU_FILE_GETNEWFD_FAILED;
	}
}

static CUfileOpError add_handle(int fd, CUfileHandle_t *name)
{
	CUfileHandle_t chosen = new_name(fd);
	struct handle *handle = malloc(sizeof(*handle));
	CUfileOpError code;
	int error;

	if (!handle)
		return NO_MEMORY_ERROR;
	*handle = (struct handle){
		.record = {.table = TABLE_FILES, .key = (uintptr_t)fd, .destroy = destroy_handle},
		.name = chosen,
		.flags = parameters_engine_flags(),
	};
	code = borrow_file(fd, &handle->file);
	if (code) {
		free(handle);
		return code;
	}
	error = record_add(&handle->record);
	if (error) {
		destroy_handle(&handle->record);
		return error == -EEXIST ? CU_FILE_HANDLE_ALREADY_REGISTERED : NO_MEMORY_ERROR;
	}
	*name = chosen;
	return CU_FILE_SUCCESS;
}

CUfileError_t cuFileHandleRegister(CUfileHandle_t *fh, CUfileDescr_t *descr)
{
	CUfileOpError code = fh && descr ? check_descriptor(descr) : CU_FILE_INVALID_VALUE;

	if (!code)
		code = driver_enter();
	if (!code) {
		code = add_handle(descr->handle.fd, fh);
		driver_leave();
	}
	stats_count_call(CALL_HANDLE_REGISTER, !code);
	return status_of(code);
}

void cuFileHandleDeregister(CUfileHandle_t fh)
{
	struct handle *handle = handle_get(fh);

	stats_count_call(CALL_HANDLE_DEREGISTER, handle && record_unlist(&handle->record));
	if (handle)
		record_put(&handle->record);
}
