/* Checks, patterned files and buffers for the cuFile test programs. */
#include "tests/cufile/support.h"

#include <inttypes.h>
#include <sys/stat.h>

struct setting setting;

void check_equal(int64_t actual, int64_t expected, const char *text, const char *file, int line)
{
	if (actual == expected)
		return;
	fprintf(stderr, "%s:%d: %s is %" PRId64 ", not %" PRId64 " (errno %d)\n", file, line, text,
		actual, expected, errno);
	fflush(stdout);
	_exit(1);
}

void take_setting(char **arguments)
{
	CUcontext context;
	CUdevice device;

	setting.folder = arguments[0];
	setting.gpu = strcmp(arguments[1], "gpu") == 0;
	setting.open_flags = strcmp(arguments[2], "direct") == 0 ? O_DIRECT : 0;
	if (!setting.gpu)
		return;
	CUDA(cuInit(0));
	CUDA(cuDeviceGet(&device, 0));
	CUDA(cuDevicePrimaryCtxRetain(&context, device));
	CUDA(cuCtxSetCurrent(context));
}

/* It repeats after no power of two, and never has the byte POISON. */
static const char *pattern(void)
{
	static char bytes[BUFFER_SIZE];

	if (!bytes[0])
		for (uint32_t i = BUFFER_SIZE; i-- > 0;)
			bytes[i] = (char)((i * 2654435761U >> 11) % 199 + 1);
	return bytes;
}

CUfileError_t register_fd(int fd, CUfileHandle_t *handle)
{
	CUfileDescr_t description = {.type = CU_FILE_HANDLE_TYPE_OPAQUE_FD, .handle.fd = fd};

	return cuFileHandleRegister(handle, &description);
}

struct file make_file(const char *name, size_t size, int access)
{
	struct file file = {0};

	snprintf(file.path, sizeof(file.path), "%s/%s", setting.folder, name);
	file.fd = open(file.path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
	CHECK(file.fd >= 0);
	EQUAL(write(file.fd, pattern(), size), size);
	close(file.fd);
	file.fd = open(file.path, access | setting.open_flags);
	SUCCEEDS(register_fd(file.fd, &file.handle));
	return file;
}

void close_file(struct file *file)
{
	cuFileHandleDeregister(file->handle);
	close(file->fd);
}

static char *allocate(void)
{
	CUdeviceptr address;

	if (!setting.gpu)
		return aligned_alloc(4096, BUFFER_SIZE);
	CUDA(cuMemAlloc(&address, BUFFER_SIZE));
	return (char *)address;
}

void free_buffer(char *buffer)
{
	if (setting.gpu)
		CUDA(cuMemFree((CUdeviceptr)buffer));
	else
		free(buffer);
}

void poison(char *buffer)
{
	if (!setting.gpu) {
		memset(buffer, POISON, BUFFER_SIZE);
		return;
	}
	CUDA(cuMemsetD8((CUdeviceptr)buffer, POISON, BUFFER_SIZE));
	CUDA(cuCtxSynchronize());
}

char *make_target(void)
{
	char *buffer = allocate();

	poison(buffer);
	return buffer;
}

char *make_source(void)
{
	char *buffer = allocate();

	if (!setting.gpu)
		return memcpy(buffer, pattern(), BUFFER_SIZE);
	CUDA(cuMemcpyHtoD((CUdeviceptr)buffer, pattern(), BUFFER_SIZE));
	CUDA(cuCtxSynchronize());
	return buffer;
}

/* Valid until the next call. */
static const char *view(const char *buffer, size_t length)
{
	static char copy[BUFFER_SIZE];

	if (!setting.gpu)
		return buffer;
	CUDA(cuMemcpyDtoH(copy, (CUdeviceptr)buffer, length));
	return copy;
}

bool buffer_has(const char *buffer, size_t at, size_t length, size_t from)
{
	return memcmp(view(buffer + at, length), pattern() + from, length) == 0;
}

static bool is_poison(const char *bytes, size_t length)
{
	return !length || (bytes[0] == (char)POISON && memcmp(bytes, bytes + 1, length - 1) == 0);
}

bool buffer_has_only(const char *buffer, size_t at, size_t length, size_t from)
{
	const char *bytes = view(buffer, BUFFER_SIZE);

	return is_poison(bytes, at) && memcmp(bytes + at, pattern() + from, length) == 0 &&
	       is_poison(bytes + at + length, BUFFER_SIZE - at - length);
}

bool file_has(const struct file *file, size_t at, size_t length, size_t from)
{
	static char bytes[BUFFER_SIZE];
	int fd = open(file->path, O_RDONLY);
	ssize_t got = pread(fd, bytes, length, (off_t)at);

	close(fd);
	return got == (ssize_t)length && memcmp(bytes, pattern() + from, length) == 0;
}

off_t size_of_file(const struct file *file)
{
	struct stat st;

	EQUAL(stat(file->path, &st), 0);
	return st.st_size;
}

/* Its cookie is its buffer offset. */
CUfileIOParams_t make_request(CUfileOpcode_t opcode, const struct file *file, char *buffer,
			      size_t size, off_t file_offset, off_t buffer_offset)
{
	return (CUfileIOParams_t){.mode = CUFILE_BATCH,
				  .u.batch = {buffer, file_offset, buffer_offset, size},
				  .fh = file->handle,
				  .opcode = opcode,
				  .cookie = (void *)buffer_offset};
}

CUfileError_t defer(CUfileOpcode_t opcode, const struct file *file, char *buffer,
		    struct deferred *call, CUstream stream)
{
	return (opcode == CUFILE_READ ? cuFileReadAsync : cuFileWriteAsync)(
		file->handle, buffer, &call->size, &call->file_offset, &call->buffer_offset,
		&call->outcome, stream);
}
