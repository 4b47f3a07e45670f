/*
 * A libcufile whose "DMA" is O_DIRECT and a copy through the CUDA driver double. It has the bad
 * manners that users report of the real one: it writes a log and to stderr, and closes stdin.
 */
#include "engine/base/fd.h"
#include "engine/base/util.h"
#include "tests/doubles/fault.h"

#include <cufile.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#define BLOCK (4 * KIB)

struct registration {
	const void *base;
	size_t length;
	LIST_ENTRY(registration) link;
};

static struct fault failure, hang, crash, short_count, wrong_bytes;
static atomic_bool opened;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, registration) registrations; /* lock */

__attribute__((constructor)) static void load_faults(void)
{
	fault_load(&failure, "CUFILE_DOUBLE", "FAIL");
	fault_load(&hang, "CUFILE_DOUBLE", "HANG");
	fault_load(&crash, "CUFILE_DOUBLE", "CRASH");
	fault_load(&short_count, "CUFILE_DOUBLE", "SHORT");
	fault_load(&wrong_bytes, "CUFILE_DOUBLE", "WRONG");
}

static void append_line(const char *path, const char *line)
{
	int fd = path ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666) : -1;

	if (fd >= 0)
		dprintf(fd, "%s\n", line);
	close_fd(&fd);
}

/* Returns whether the call is to fail. */
static bool enter(const char *call)
{
	append_line(getenv("CUFILE_DOUBLE_TRACE"), call);
	if (fault_strikes(&crash, call)) {
		signal(SIGSEGV, SIG_DFL);
		raise(SIGSEGV);
	}
	if (fault_strikes(&hang, call))
		fault_hang(&hang);
	return fault_strikes(&failure, call);
}

__attribute__((destructor)) static void unload(void)
{
	if (opened)
		enter("exit");
}

static CUfileError_t status(CUfileOpError error)
{
	return (CUfileError_t){.err = error};
}

static bool compat_mode_is_allowed(void)
{
	const char *path = getenv("CUFILE_ENV_PATH_JSON"), *setting;
	char text[16 * KIB];

	if (!path || read_text(path, text, sizeof(text)) < 0)
		return true;
	append_line(getenv("CUFILE_DOUBLE_TRACE"), text);
	setting = strstr(text, "\"allow_compat_mode\"");
	return !setting ||
	       setting[strlen("\"allow_compat_mode\"") +
		       strspn(setting + strlen("\"allow_compat_mode\""), ": \t")] != 'f';
}

CUfileError_t cuFileDriverOpen(void)
{
	const char *log = getenv("CUFILE_LOGFILE_PATH");

	append_line(log ? log : "cufile.log", "cufile double: opened");
	dprintf(STDOUT_FILENO, "cufile double: a notice\n");
	dprintf(STDERR_FILENO, "cufile double: a warning\n");
	close(STDIN_FILENO);
	if (enter(__func__))
		return status(CU_FILE_DRIVER_NOT_INITIALIZED);
	if (!compat_mode_is_allowed() && setting_number("CUFILE_DOUBLE_NO_GPUDIRECT", 0))
		return status(CU_FILE_DRIVER_NOT_INITIALIZED);
	opened = true;
	return status(CU_FILE_SUCCESS);
}

CUfileError_t cuFileHandleRegister(CUfileHandle_t *fh, CUfileDescr_t *descr)
{
	int *fd;

	if (enter(__func__))
		return status(CU_FILE_HANDLE_NOT_REGISTERED);
	if (!opened)
		return status(CU_FILE_DRIVER_NOT_INITIALIZED);
	if (descr->type != CU_FILE_HANDLE_TYPE_OPAQUE_FD ||
	    (fcntl(descr->handle.fd, F_GETFL) & (O_DIRECT | O_APPEND)) != O_DIRECT)
		return status(CU_FILE_INVALID_FILE_OPEN_FLAG);
	fd = malloc(sizeof(*fd));
	if (!fd)
		return status(CU_FILE_INTERNAL_ERROR);
	*fd = descr->handle.fd;
	*fh = fd;
	return status(CU_FILE_SUCCESS);
}

void cuFileHandleDeregister(CUfileHandle_t fh)
{
	enter(__func__);
	free(fh);
}

static struct registration *find(const void *base)
{
	struct registration *registration;

	LIST_FOREACH(registration, &registrations, link)
		if (registration->base == base)
			break;
	return registration;
}

CUfileError_t cuFileBufRegister(const void *bufPtr_base, size_t length, int flags)
{
	struct registration *registration = NULL;

	if (enter(__func__) || flags)
		return status(CU_FILE_CUDA_MEMORY_TYPE_INVALID);
	pthread_mutex_lock(&lock);
	if (!find(bufPtr_base))
		registration = malloc(sizeof(*registration));
	if (registration) {
		*registration = (struct registration){.base = bufPtr_base, .length = length};
		LIST_INSERT_HEAD(&registrations, registration, link);
	}
	pthread_mutex_unlock(&lock);
	return status(registration ? CU_FILE_SUCCESS : CU_FILE_MEMORY_ALREADY_REGISTERED);
}

CUfileError_t cuFileBufDeregister(const void *bufPtr_base)
{
	struct registration *registration;
	CUfileOpError error = CU_FILE_MEMORY_NOT_REGISTERED;

	enter(__func__);
	pthread_mutex_lock(&lock);
	registration = find(bufPtr_base);
	if (registration) {
		LIST_REMOVE(registration, link);
		error = CU_FILE_SUCCESS;
	}
	pthread_mutex_unlock(&lock);
	free(registration);
	return status(error);
}

static bool fits_registration(const void *base, uint64_t offset, uint64_t size)
{
	const struct registration *registration;
	bool fits;

	pthread_mutex_lock(&lock);
	registration = find(base);
	fits = !registration || range_fits(offset, size, registration->length);
	pthread_mutex_unlock(&lock);
	return fits;
}

static ssize_t move(int fd, CUdeviceptr memory, char *bounce, size_t size, off_t offset, bool write,
		    bool garble)
{
	ssize_t count = write ? (ssize_t)size : pread(fd, bounce, size, offset);

	if (count <= 0)
		return count;
	if (write && cuMemcpyDtoH(bounce, memory, size))
		return -CU_FILE_CUDA_DRIVER_ERROR;
	if (garble)
		bounce[count / 2] ^= 1;
	if (write)
		return pwrite(fd, bounce, size, offset);
	return cuMemcpyHtoD(memory, bounce, (size_t)count) ? -CU_FILE_CUDA_DRIVER_ERROR : count;
}

static ssize_t transfer(const char *call, CUfileHandle_t handle, const void *base, size_t size,
			off_t file_offset, off_t buffer_offset, bool write)
{
	ssize_t count;
	char *bounce;

	if (enter(call)) {
		errno = EIO;
		return -1;
	}
	if (!fits_registration(base, (uint64_t)buffer_offset, size))
		return -CU_FILE_INVALID_MAPPING_RANGE;
	if (fault_strikes(&short_count, call))
		size = min_u64(size, align_up(size / 2, BLOCK));
	bounce = aligned_alloc(BLOCK, align_up(size, BLOCK));
	if (!bounce)
		return -1;
	count = move(*(int *)handle, (uintptr_t)base + (uint64_t)buffer_offset, bounce, size,
		     file_offset, write, fault_strikes(&wrong_bytes, call));
	free(bounce);
	return count;
}

ssize_t cuFileRead(CUfileHandle_t fh, void *bufPtr_base, size_t size, off_t file_offset,
		   off_t bufPtr_offset)
{
	return transfer(__func__, fh, bufPtr_base, size, file_offset, bufPtr_offset, false);
}

ssize_t cuFileWrite(CUfileHandle_t fh, const void *bufPtr_base, size_t size, off_t file_offset,
		    off_t bufPtr_offset)
{
	return transfer(__func__, fh, bufPtr_base, size, file_offset, bufPtr_offset, true);
}
