/* NVIDIA's libcufile as a peer: threads call cuFileRead, each on its own pieces. */
#include "engine/base/util.h"
#include "tests/bench/transfer/job.h"

#include <cufile.h>
#include <dlfcn.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>

static struct {
	__typeof__(cuFileDriverOpen) *driver_open;
	__typeof__(cuFileHandleRegister) *handle_register;
	__typeof__(cuFileHandleDeregister) *handle_deregister;
	__typeof__(cuFileBufRegister) *buffer_register;
	__typeof__(cuFileRead) *read;
} cufile;

static int fd = -1;
static CUfileHandle_t handle;

static void check(CUfileError_t status, const char *function)
{
	if (status.err != CU_FILE_SUCCESS)
		errx(1, "%s gave %d: %s", function, status.err, CUFILE_ERRSTR(status.err));
}

static void load(const struct job *job)
{
	void *library = dlopen(job->library, RTLD_NOW);

	if (!library)
		errx(1, "%s", dlerror());
	cufile.driver_open = dlsym(library, "cuFileDriverOpen");
	cufile.handle_register = dlsym(library, "cuFileHandleRegister");
	cufile.handle_deregister = dlsym(library, "cuFileHandleDeregister");
	cufile.buffer_register = dlsym(library, "cuFileBufRegister");
	cufile.read = dlsym(library, "cuFileRead");
	check(cufile.driver_open(), "cuFileDriverOpen");
	/* For the life of the process. It is refused if the buffer is larger than the GPU's BAR. */
	if (job->registered)
		cufile.buffer_register(job->device->buffer, job->device->size, 0);
}

static CUfileHandle_t register_file(int descriptor)
{
	CUfileDescr_t description = {.type = CU_FILE_HANDLE_TYPE_OPAQUE_FD,
				     .handle.fd = descriptor};
	CUfileHandle_t registered;

	check(cufile.handle_register(&registered, &description), "cuFileHandleRegister");
	return registered;
}

static int read_from(const struct job *job, CUfileHandle_t from, const struct span *span)
{
	ssize_t got = cufile.read(from, job->device->buffer, span->length, (off_t)span->file_offset,
				  (off_t)span->buffer_offset);

	return got == (ssize_t)span->length ? 0 : -EIO;
}

static int read_span(void *argument, const struct span *span)
{
	CUfileHandle_t named;
	int source, error;

	if (!span->name)
		return read_from(argument, handle, span);
	source = openat(fd, span->name, O_RDONLY);
	if (source < 0)
		return -errno;
	named = register_file(source);
	error = read_from(argument, named, span);
	cufile.handle_deregister(named);
	close(source);
	return error;
}

static int read_piece(void *argument, unsigned int thread, uint64_t piece)
{
	struct job *job = argument;

	(void)thread;
	device_enter(job->device);
	return job_visit_piece(job, job->chunk, piece, read_span, job);
}

static int cufile_open(struct job *job)
{
	if (!cufile.read)
		load(job);
	fd = job_open(job);
	if (fd < 0)
		return fd;
	if (!job->names)
		handle = register_file(fd);
	return 0;
}

static int cufile_move_all(struct job *job)
{
	return parallel_for(job->threads, job_piece_count(job, job->chunk), read_piece, job);
}

static int cufile_move_one(struct job *job, uint64_t entry)
{
	struct span span = job_entry(job, entry);

	return read_span(job, &span);
}

static void cufile_close(struct job *job)
{
	(void)job;
	if (handle)
		cufile.handle_deregister(handle);
	handle = NULL;
	close_fd(&fd);
}

const struct way cufile_way = {"cufile", cufile_open, cufile_move_all, cufile_move_one,
			       cufile_close};
