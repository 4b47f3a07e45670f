/* Registers buffers, and checks transfers against them. */
#include "client/cufile/buffers.h"

#include "client/cufile/driver.h"
#include "client/cufile/stats.h"
#include "engine/base/util.h"

#include <errno.h>

/* All but the record is fixed at registration. */
struct buffer {
	struct record record; /* by its base */
	size_t length;
	/* libgdsfs refuses a range that overlaps another. cuFile allows it, and it works anyway. */
	bool known_to_libgdsfs;
};

CUfileOpError check_range(const void *base, off_t buffer_offset, size_t size, off_t file_offset)
{
	struct buffer *buffer;
	bool fits;

	if (range_overflows((uint64_t)file_offset, size) ||
	    range_overflows((uint64_t)buffer_offset, size))
		return CU_FILE_INVALID_VALUE;
	/* An empty tensor has no address. */
	if (!base)
		return size ? CU_FILE_INVALID_VALUE : CU_FILE_SUCCESS;
	buffer = (struct buffer *)record_get(TABLE_BUFFERS, (uintptr_t)base);
	if (!buffer)
		return CU_FILE_SUCCESS;
	fits = range_fits((uint64_t)buffer_offset, size, buffer->length);
	record_put(&buffer->record);
	return fits ? CU_FILE_SUCCESS : CU_FILE_INVALID_MAPPING_RANGE;
}

static void destroy_buffer(struct record *record)
{
	struct buffer *buffer = container_of(record, struct buffer, record);

	if (buffer->known_to_libgdsfs)
		gdsfs_buffer_unregister(driver_context(), (void *)record->key);
	free(buffer);
}

static CUfileOpError registration_error(int error)
{
	switch (error) {
	case -EEXIST:
		return CU_FILE_MEMORY_ALREADY_REGISTERED;
	case -EFAULT:
		return CU_FILE_CUDA_POINTER_RANGE_ERROR;
	case -ENODEV:
		return CU_FILE_DEVICE_NOT_FOUND;
	case -ENOMEM:
		return NO_MEMORY_ERROR;
	default:
		return CU_FILE_INVALID_VALUE;
	}
}

static CUfileOpError add_buffer(void *base, size_t length)
{
	struct buffer *buffer = malloc(sizeof(*buffer));
	int error;

	if (!buffer)
		return NO_MEMORY_ERROR;
	error = gdsfs_buffer_register(driver_context(), base, length, NULL);
	*buffer = (struct buffer){
		.record = {.table = TABLE_BUFFERS,
			   .key = (uintptr_t)base,
			   .destroy = destroy_buffer},
		.length = length,
		.known_to_libgdsfs = error >= 0,
	};
	if (error >= 0 || error == -EEXIST)
		error = record_add(&buffer->record);
	if (!error)
		return CU_FILE_SUCCESS;
	destroy_buffer(&buffer->record);
	return registration_error(error);
}

/* The flags ask for RDMA keys, which nothing here would use. */
CUfileError_t cuFileBufRegister(const void *bufPtr_base, size_t length, int flags)
{
	CUfileOpError code = CU_FILE_INVALID_VALUE;

	(void)flags;
	if (bufPtr_base && length && !range_overflows((uintptr_t)bufPtr_base, length))
		code = driver_enter();
	if (!code) {
		code = add_buffer((void *)bufPtr_base, length);
		stats_count_mapping(bufPtr_base, length, code ? MAPPING_REFUSED : MAPPING_MADE);
		driver_leave();
	}
	stats_count_call(CALL_BUFFER_REGISTER, !code);
	return status_of(code);
}

CUfileError_t cuFileBufDeregister(const void *bufPtr_base)
{
	struct buffer *buffer = (struct buffer *)record_get(TABLE_BUFFERS, (uintptr_t)bufPtr_base);
	bool removed = buffer && record_unlist(&buffer->record);

	if (removed)
		stats_count_mapping(bufPtr_base, buffer->length, MAPPING_REMOVED);
	if (buffer)
		record_put(&buffer->record);
	stats_count_call(CALL_BUFFER_DEREGISTER, removed);
	if (removed)
		return status_of(CU_FILE_SUCCESS);
	return status_of(bufPtr_base ? CU_FILE_MEMORY_NOT_REGISTERED : CU_FILE_INVALID_VALUE);
}
