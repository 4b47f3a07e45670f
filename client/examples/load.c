/*
 * Loads a file into GPU memory with libgdsfs, on a gdsfs mount or off one.
 *
 *   cc load.c $(pkg-config --cflags --libs gdsfs) -o load && ./load FILE
 */
#include <fcntl.h>
#include <gdsfs/gdsfs.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static void check(int64_t status, const char *what)
{
	if (status < 0) {
		fprintf(stderr, "%s: %s. %s\n", what, strerror((int)-status), gdsfs_error_text());
		exit(1);
	}
}

int main(int argc, char **argv)
{
	int gpu = gdsfs_gpu_count() > 0 ? 0 : GDSFS_HOST;
	struct gdsfs_context *context;
	struct gdsfs_result result;
	struct gdsfs_file *file;
	unsigned char last;
	struct stat st;
	void *buffer;

	if (argc != 2 || stat(argv[1], &st) < 0 || st.st_size == 0) {
		fprintf(stderr, "Usage: %s FILE (one that is not empty)\n", argv[0]);
		return 2;
	}
	check(gdsfs_context_open(NULL, &context), "context");
	check(gdsfs_file_open(context, argv[1], O_RDONLY, 0, &file), argv[1]);

	/* A pointer from cudaMalloc, or any other, would do as well. */
	check(gdsfs_buffer_alloc(context, gpu, st.st_size, &buffer), "buffer");
	check(gdsfs_read(file, buffer, st.st_size, 0, NULL, 0, &result), argv[1]);

	check(gdsfs_buffer_copy(context, &last, (char *)buffer + st.st_size - 1, 1), "copy");
	printf("%" PRIu64 " bytes in %s memory, ending in %02x, by", result.bytes,
	       gpu == GDSFS_HOST ? "host" : "GPU", last);
	for (uint32_t route = 0; gdsfs_route_name(route); route++)
		if (result.routes & (1U << route))
			printf(" %s", gdsfs_route_name(route));
	printf(" (%s)\n", gdsfs_reason_text(result.reason));

	gdsfs_buffer_free(context, buffer);
	gdsfs_file_close(file);
	gdsfs_context_close(context);
	return 0;
}
