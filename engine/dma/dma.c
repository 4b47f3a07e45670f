/* Makes the calls to libcufile, and trusts none of them until its bytes have been checked. */
#include "engine/dma/dma.h"

#include "engine/base/fd.h"
#include "engine/base/identity.h"
#include "engine/cuda/driver.h"
#include "engine/dma/loader.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

/* A file that falls out of the table is only checked, or refused, once more. */
#define VERDICTS 1021

#define WATCHED(call)                              \
	({                                         \
		int ticket_ = watch_begin();       \
		__typeof__(call) result_ = (call); \
		watch_end(ticket_);                \
		result_;                           \
	})

struct verdict {
	struct file_key key;
	struct timespec born; /* tells a new file from the last one with its inode number */
	bool checked[2];      /* for reads, and for writes */
	enum gdsfs_reason refusal;
};

/* What engine_file.dma points to. Guarded by the lock of the dma. */
struct dma_file {
	CUfileHandle_t handle; /* NULL if it is refused */
	struct verdict verdict;
};

struct dma {
	struct dma_settings settings;
	pthread_mutex_t lock; /* guards all that follows, and each dma_buffer's state */
	bool tried;
	enum gdsfs_reason refusal;
	struct cufile_functions cufile;
	struct verdict verdicts[VERDICTS];
};

struct dma *dma_create(const struct dma_settings *settings)
{
	struct dma *dma = calloc(1, sizeof(*dma));

	if (dma) {
		dma->settings = *settings;
		dma->refusal = settings->refusal;
		dma->tried = settings->refusal != GDSFS_REASON_NONE;
		pthread_mutex_init(&dma->lock, NULL);
	}
	return dma;
}

bool dma_is_compat(const struct dma *dma)
{
	return dma->settings.allow_compat;
}

PRINTF_LIKE(3)
static enum gdsfs_reason explain(struct dma *dma, enum gdsfs_reason reason, const char *format, ...)
{
	char detail[256];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(detail, sizeof(detail), format, arguments);
	va_end(arguments);
	dma->settings.explain(dma->settings.argument, reason, detail);
	return reason;
}

/* The caller holds the lock, as for the next three. */
static enum gdsfs_reason open_driver(struct dma *dma)
{
	const struct dma_settings *settings = &dma->settings;
	char detail[256];
	CUfileError_t status;
	int error = settings->before_load(settings->argument);

	if (error)
		return explain(dma, GDSFS_REASON_CUFILE_DRIVER,
			       "cannot write its configuration: %s", strerror(-error));
	if (WATCHED(cufile_load(settings->library, &dma->cufile, detail, sizeof(detail))))
		return explain(dma, GDSFS_REASON_NO_CUFILE, "%s", detail);
	status = WATCHED(dma->cufile.driver_open());
	settings->after_open(settings->argument);
	if (status.err != CU_FILE_SUCCESS)
		return explain(dma, GDSFS_REASON_CUFILE_DRIVER, "cuFileDriverOpen gives %d (%s)",
			       status.err, cufileop_status_error(status.err));
	return GDSFS_REASON_NONE;
}

static struct verdict *place_of(struct dma *dma, const struct verdict *verdict)
{
	return &dma->verdicts[(verdict->key.inode ^ verdict->key.device << 32) % VERDICTS];
}

/* Exchanges with the table what is known of the file. A refusal is never taken back. */
static void share_verdict(struct dma *dma, struct verdict *verdict)
{
	struct verdict *known = place_of(dma, verdict);

	if (memcmp(&known->key, &verdict->key, sizeof(known->key)) == 0 &&
	    same_time(known->born, verdict->born)) {
		verdict->checked[0] |= known->checked[0];
		verdict->checked[1] |= known->checked[1];
		if (known->refusal != GDSFS_REASON_NONE)
			verdict->refusal = known->refusal;
	}
	*known = *verdict;
}

static struct dma_file *register_file(struct dma *dma, int direct_fd, const struct statx *info)
{
	CUfileDescr_t description = {.type = CU_FILE_HANDLE_TYPE_OPAQUE_FD, .handle.fd = direct_fd};
	struct dma_file *file = calloc(1, sizeof(*file));
	CUfileError_t status;

	if (!file)
		return NULL;
	file->verdict.key =
		(struct file_key){makedev(info->stx_dev_major, info->stx_dev_minor), info->stx_ino};
	if (info->stx_mask & STATX_BTIME)
		file->verdict.born =
			(struct timespec){info->stx_btime.tv_sec, info->stx_btime.tv_nsec};
	share_verdict(dma, &file->verdict);
	if (file->verdict.refusal != GDSFS_REASON_NONE)
		return file;
	status = WATCHED(dma->cufile.handle_register(&file->handle, &description));
	if (status.err != CU_FILE_SUCCESS) {
		file->handle = NULL;
		file->verdict.refusal =
			explain(dma, GDSFS_REASON_CUFILE_FILE, "cuFileHandleRegister gives %d (%s)",
				status.err, cufileop_status_error(status.err));
		share_verdict(dma, &file->verdict);
	}
	return file;
}

enum gdsfs_reason dma_admit(struct dma *dma, struct engine_file *file, bool write)
{
	enum gdsfs_reason refusal;
	struct statx info;
	int fd;

	if (dma->settings.refusal != GDSFS_REASON_NONE)
		return dma->settings.refusal;
	fd = engine_file_direct(file, write);
	if (fd < 0 ||
	    (!file->dma && statx(fd, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &info) < 0))
		return GDSFS_REASON_NO_DIRECT_IO;
	pthread_mutex_lock(&dma->lock);
	if (!dma->tried)
		dma->refusal = open_driver(dma);
	dma->tried = true;
	refusal = dma->refusal;
	if (refusal == GDSFS_REASON_NONE) {
		if (!file->dma)
			file->dma = register_file(dma, fd, &info);
		refusal = file->dma ? file->dma->verdict.refusal : GDSFS_REASON_CUFILE_FILE;
	}
	pthread_mutex_unlock(&dma->lock);
	return refusal;
}

/* libcufile takes a registered buffer by its base, and bounces any other through its own. */
static uint64_t base_address(struct dma *dma, const struct range *range, struct dma_buffer *buffer)
{
	bool registered;

	if (!buffer)
		return range->address;
	pthread_mutex_lock(&dma->lock);
	if (buffer->state == DMA_BUFFER_UNTRIED) {
		CUfileError_t status = WATCHED(dma->cufile.buffer_register(
			(void *)(uintptr_t)buffer->address, buffer->length, 0));

		buffer->state =
			status.err == CU_FILE_SUCCESS ? DMA_BUFFER_REGISTERED : DMA_BUFFER_REFUSED;
	}
	registered = buffer->state == DMA_BUFFER_REGISTERED;
	pthread_mutex_unlock(&dma->lock);
	return registered ? buffer->address : range->address;
}

static enum gdsfs_reason call_cufile(struct dma *dma, const struct range *range, uint64_t base,
				     bool write)
{
	CUfileHandle_t handle = range->file->dma->handle;
	void *pointer = (void *)(uintptr_t)base;

	for (uint64_t done = 0; done < range->length;) {
		off_t file_offset = (off_t)(range->file_offset + done);
		off_t buffer_offset = (off_t)(range->address - base + done);
		uint64_t rest = range->length - done;
		ssize_t count = WATCHED(
			write ? dma->cufile.write(handle, pointer, rest, file_offset, buffer_offset)
			      : dma->cufile.read(handle, pointer, rest, file_offset,
						 buffer_offset));

		if (count <= 0 || (uint64_t)count > rest)
			return explain(dma, GDSFS_REASON_CUFILE_IO, "%s gives %zd (errno %d)",
				       write ? "cuFileWrite" : "cuFileRead", count, errno);
		done += (uint64_t)count;
	}
	return GDSFS_REASON_NONE;
}

static bool read_from_gpu(const struct range *range, char *bytes)
{
	return CUDA(cuMemcpyDtoHAsync, bytes, range->address, range->length, NULL) ==
		       CUDA_SUCCESS &&
	       CUDA(cuStreamSynchronize, NULL) == CUDA_SUCCESS;
}

/* It drops what it has read from the page cache, which would turn the next read from this route. */
static bool read_from_file(const struct range *range, char *bytes)
{
	int fd = fd_reopen(range->file->fd, O_RDONLY); /* a write's descriptor cannot read */
	uint64_t done = 0;

	if (fd < 0)
		return false;
	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
	pread_all(fd, bytes, range->length, range->file_offset, &done);
	posix_fadvise(fd, (off_t)range->file_offset, (off_t)range->length, POSIX_FADV_DONTNEED);
	close(fd);
	return done == range->length;
}

static bool file_matches_buffer(const struct range *range)
{
	char *from_file = malloc(range->length), *from_gpu = malloc(range->length);
	bool matches = from_file && from_gpu && read_from_file(range, from_file) &&
		       read_from_gpu(range, from_gpu) &&
		       memcmp(from_file, from_gpu, range->length) == 0;

	free(from_file);
	free(from_gpu);
	return matches;
}

int dma_move(struct dma *dma, const struct range *range, struct dma_buffer *buffer, bool write)
{
	struct dma_file *file = range->file->dma;
	enum gdsfs_reason failure;
	bool checked;

	pthread_mutex_lock(&dma->lock);
	checked = file->verdict.checked[write];
	pthread_mutex_unlock(&dma->lock);

	failure = call_cufile(dma, range, base_address(dma, range, buffer), write);
	if (failure == GDSFS_REASON_NONE && !checked)
		failure = file_matches_buffer(range)
				  ? explain(dma, GDSFS_REASON_NONE, "its bytes match pread's")
				  : explain(dma, GDSFS_REASON_CUFILE_WRONG_BYTES, "at offset %llu",
					    (unsigned long long)range->file_offset);
	if (failure == GDSFS_REASON_NONE && checked)
		return 0;

	pthread_mutex_lock(&dma->lock);
	file->verdict.checked[write] = failure == GDSFS_REASON_NONE;
	if (failure != GDSFS_REASON_NONE)
		file->verdict.refusal = failure;
	share_verdict(dma, &file->verdict);
	pthread_mutex_unlock(&dma->lock);
	return failure == GDSFS_REASON_NONE ? 0 : -EIO;
}

void dma_release_file(struct dma *dma, struct engine_file *file)
{
	if (file->dma && file->dma->handle) {
		int ticket = watch_begin();

		dma->cufile.handle_deregister(file->dma->handle);
		watch_end(ticket);
	}
	free(file->dma);
	file->dma = NULL;
}

void dma_release_buffer(struct dma *dma, struct dma_buffer *buffer)
{
	if (buffer->state == DMA_BUFFER_REGISTERED)
		WATCHED(dma->cufile.buffer_deregister((void *)(uintptr_t)buffer->address));
}
