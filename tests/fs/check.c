/* Helpers of the filesystem's test programs. */
#include "tests/fs/check.h"

#include <gdsfs/ioctl.h>
#include <linux/aio_abi.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

void check_failed(const char *text, const char *file, int line)
{
	fprintf(stderr, "%s:%d: failed: %s (errno: %s)\n", file, line, text, strerror(errno));
	_exit(1);
}

int create(const char *name, int flags)
{
	return MUST(open(name, O_CREAT | O_EXCL | flags, 0644));
}

char *map(int fd, size_t size)
{
	char *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	CHECK(bytes != MAP_FAILED);
	return bytes;
}

void put(const char *path, const char *text)
{
	int fd = MUST(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644));

	CHECK(write(fd, text, strlen(text)) == (ssize_t)strlen(text));
	MUST(close(fd));
}

bool fd_has_text(int fd, const char *text)
{
	char content[256] = "";

	MUST(pread(fd, content, sizeof(content) - 1, 0));
	return strcmp(content, text) == 0;
}

bool has_text(const char *path, const char *text)
{
	int fd = MUST(open(path, O_RDONLY));
	bool equal = fd_has_text(fd, text);

	MUST(close(fd));
	return equal;
}

struct stat status_of(const char *path)
{
	struct stat st;

	MUST(lstat(path, &st));
	return st;
}

struct stat fd_status(int fd)
{
	struct stat st;

	MUST(fstat(fd, &st));
	return st;
}

pid_t spawn(void)
{
	pid_t child = MUST(fork());

	if (!child)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	return child;
}

void reap(pid_t child)
{
	int status;

	MUST(waitpid(child, &status, 0));
	CHECK(status == 0);
}

ssize_t move_asynchronously(int fd, bool write, void *bytes, size_t size, off_t offset, int flags)
{
	static aio_context_t context;
	struct iocb request = {.aio_lio_opcode = write ? IOCB_CMD_PWRITE : IOCB_CMD_PREAD,
			       .aio_fildes = (uint32_t)fd,
			       .aio_buf = (uintptr_t)bytes,
			       .aio_nbytes = size,
			       .aio_offset = offset,
			       .aio_rw_flags = flags};
	struct io_event event;

	if (!context)
		MUST(syscall(SYS_io_setup, 1, &context));
	CHECK(syscall(SYS_io_submit, context, 1, (struct iocb *[]){&request}) == 1);
	CHECK(syscall(SYS_io_getevents, context, 1, 1, &event, NULL) == 1);
	errno = event.res < 0 ? (int)-event.res : 0;
	return errno ? -1 : event.res;
}

int host_buffer(size_t size, char **bytes)
{
	int fd = MUST(memfd_create("buffer", MFD_ALLOW_SEALING));

	MUST(ftruncate(fd, (off_t)size));
	MUST(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK));
	*bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	CHECK(*bytes != MAP_FAILED);
	return fd;
}

ssize_t transfer(int fd, bool write, int buffer, uint64_t length, uint64_t offset)
{
	struct gdsfs_transfer request = {
		.head.buffer = {.kind = GDSFS_BUFFER_MEMFD, .fd = buffer},
		.file_offset = offset,
		.length = length,
	};

	if (ioctl(fd, write ? GDSFS_IOC_WRITE : GDSFS_IOC_READ, &request) < 0)
		return -1;
	errno = request.head.result.error;
	return errno ? -1 : (ssize_t)request.head.result.bytes;
}

int read_by_name(int directory, const char *name, const char *text)
{
	static struct gdsfs_files request;
	char *bytes;
	int buffer = host_buffer(256, &bytes);

	request = (struct gdsfs_files){.head.buffer = {.kind = GDSFS_BUFFER_MEMFD, .fd = buffer},
				       .count = 1,
				       .files[0].range.length = 255};
	snprintf(request.names, sizeof(request.names), "%s", name);
	MUST(ioctl(directory, GDSFS_IOC_READ_FILES, &request));
	CHECK(strcmp(bytes, request.files[0].range.error ? "" : text) == 0);
	MUST(munmap(bytes, 256));
	MUST(close(buffer));
	return request.files[0].range.error;
}
