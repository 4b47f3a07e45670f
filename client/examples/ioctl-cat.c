/*
 * Copies a file on a gdsfs mount to the standard output, with nothing but the header and ioctl.
 *
 *   cc -D_GNU_SOURCE $(pkg-config --cflags gdsfs) ioctl-cat.c -o ioctl-cat && ./ioctl-cat FILE
 *
 * Its buffer is a memfd. For GPU memory only the description of the buffer changes:
 *
 *   cuMemGetAddressRange(&base, NULL, pointer);
 *   cuIpcGetMemHandle((CUipcMemHandle *)buffer.ipc_handle, base);
 *   cuDeviceGetUuid((CUuuid *)buffer.gpu_uuid, device);
 *   buffer.kind = GDSFS_BUFFER_CUDA_IPC;
 *   buffer.offset = pointer - base;
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <gdsfs/ioctl.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define BUFFER_SIZE (16 << 20)

int main(int argc, char **argv)
{
	struct gdsfs_transfer transfer = {.length = BUFFER_SIZE};
	const struct gdsfs_result *result = &transfer.head.result;
	int file, memfd;
	char *bytes;

	if (argc != 2)
		errx(2, "name one file on a gdsfs mount");
	file = open(argv[1], O_RDONLY);
	if (file < 0)
		err(1, "%s", argv[1]);

	/* The mount takes only a memfd that cannot shrink under it. */
	memfd = memfd_create("buffer", MFD_ALLOW_SEALING);
	if (ftruncate(memfd, BUFFER_SIZE) < 0 || fcntl(memfd, F_ADD_SEALS, F_SEAL_SHRINK) < 0)
		err(1, "memfd");
	bytes = mmap(NULL, BUFFER_SIZE, PROT_READ, MAP_SHARED, memfd, 0);
	if (bytes == MAP_FAILED)
		err(1, "mmap");
	transfer.head.buffer = (struct gdsfs_buffer){.kind = GDSFS_BUFFER_MEMFD, .fd = memfd};

	/* A refused request fails the ioctl. An accepted one has its error in the result. */
	do {
		if (ioctl(file, GDSFS_IOC_READ, &transfer) < 0)
			err(1, "%s%s", argv[1], errno == ENOTTY ? " is not on a gdsfs mount" : "");
		errno = result->error;
		if (errno)
			err(1, "%s", argv[1]);
		if (fwrite(bytes, 1, result->bytes, stdout) != result->bytes)
			err(1, "standard output");
		transfer.file_offset += result->bytes;
	} while (result->bytes == BUFFER_SIZE);
	return fflush(stdout) != 0;
}
