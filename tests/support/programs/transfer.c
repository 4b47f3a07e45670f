/*
 * transfer read|write host|gpu NAME [engine=dma|compat] [offset=N] [length=N] [at=N]
 *
 * Makes one raw ioctl on the file NAME of the mount, checks the bytes, and prints the result as
 * "bytes=N error=NAME routes=A+B reason=NAME", or as "refused=NAME".
 */
#include "engine/base/fd.h"
#include "engine/base/names.h"
#include "engine/base/parse.h"
#include "tests/support/mount.h"
#include "tests/support/request.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#define GUARD (4 * KIB)

static void parse_setting(const char *word, struct gdsfs_transfer *transfer)
{
	const char *value = strchrnul(word, '=') + 1;

	if (strcmp(word, "engine=dma") == 0)
		transfer->head.flags = GDSFS_ENGINE_DMA;
	else if (strcmp(word, "engine=compat") == 0)
		transfer->head.flags = GDSFS_ENGINE_COMPAT;
	else if (strstr(word, "offset=") == word)
		expect_error(parse_size(value, &transfer->file_offset), 0);
	else if (strstr(word, "length=") == word)
		expect_error(parse_size(value, &transfer->length), 0);
	else if (strstr(word, "at=") == word)
		expect_error(parse_size(value, &transfer->head.buffer.offset), 0);
	else
		fail("unknown setting %s", word);
}

/* The file is read only now, so that the transfer met the page cache as the suite left it. */
static void compare(const char *name, struct buffer *buffer, const struct gdsfs_transfer *transfer,
		    bool write)
{
	int folder = scratch_fd(open(backing_path(), O_PATH));
	int fd = scratch_fd(openat(folder, name, O_RDONLY));
	const struct gdsfs_result *result = &transfer->head.result;
	uint64_t at = transfer->head.buffer.offset, done;
	char *bytes = scratch_memory(result->bytes);

	expect_error(pread_all(fd, bytes, result->bytes, transfer->file_offset, &done), 0);
	expect_equal(done, result->bytes);
	if (write)
		expect_same_bytes(bytes, buffer->model + at, result->bytes);
	else if (result->error)
		buffer_adopt(buffer, at, transfer->length);
	memcpy(buffer->model + at, bytes, result->bytes);
	expect_buffer(buffer);
}

static void print_result(int refusal, const struct gdsfs_result *result)
{
	char routes[ROUTES_TEXT_SIZE];

	if (refusal)
		printf("refused=%s\n", strerrorname_np(refusal));
	else
		printf("bytes=%" PRIu64 " error=%s routes=%s reason=%s\n", result->bytes,
		       result->error ? strerrorname_np(result->error) : "0",
		       format_routes(result->routes, routes), reason_name(result->reason));
}

int main(int argc, char **argv)
{
	struct gdsfs_transfer transfer = {0};
	struct buffer *buffer;
	struct stat st;
	int fd, refusal;
	uint64_t at;
	bool write;

	expect(argc >= 4);
	write = strcmp(argv[1], "write") == 0;
	test_memory = strcmp(argv[2], "gpu") == 0 ? MEMORY_GPU : MEMORY_MEMFD;
	fd = scratch_fd(openat(mount_root(), argv[3], write ? O_WRONLY | O_CREAT : O_RDONLY, 0644));
	expect_success(fstat(fd, &st));
	transfer.length = (uint64_t)st.st_size;
	for (int i = 4; i < argc; i++)
		parse_setting(argv[i], &transfer);
	at = transfer.head.buffer.offset;
	buffer = buffer_create(at + transfer.length + GUARD);
	transfer.head.buffer = buffer->name;
	transfer.head.buffer.offset = at;

	refusal = call(fd, write ? GDSFS_IOC_WRITE : GDSFS_IOC_READ, &transfer);
	compare(argv[3], buffer, &transfer, write);
	print_result(refusal, &transfer.head.result);
	run_deferred();
	return 0;
}
