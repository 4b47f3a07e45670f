/* gdsfs write: fills a buffer from the input, and transfers it to a file. */
#include "client/cli/transfer.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>

/* The buffer for an input of unknown size. */
#define STREAM_BUFFER_SIZE (256 * MIB)

enum {
	OPTION_APPEND = OPTION_OWN,
	OPTION_DURABLE
};

static int write_rounds(struct transfer *transfer, uint64_t length, int input, const char *name)
{
	uint64_t asked, filled;

	do {
		asked = min_u64(length - transfer->total.bytes, transfer->size);
		if (transfer_fill(transfer, asked, input, name, &filled) ||
		    (filled && transfer_write(transfer, filled)))
			return EXIT_FAILURE;
	} while (filled == asked && transfer->total.bytes < length);
	return 0;
}

static int write_file(struct transfer *transfer, int input, const char *name)
{
	struct stat source, file;
	uint64_t length = UINT64_MAX;

	if (fstat(input, &source) < 0)
		return fail("%s: %s", name, strerror(errno));
	if (S_ISDIR(source.st_mode))
		return fail("%s: %s", name, strerror(EISDIR));
	if (stat(transfer->path, &file) == 0 && is_same_file(&file, &source))
		return fail("%s is the file being written; name another input", name);
	/* The files of /proc claim to be empty. */
	if (S_ISREG(source.st_mode) && source.st_size > 0)
		length = (uint64_t)source.st_size;

	if (transfer_open(transfer, length == UINT64_MAX ? STREAM_BUFFER_SIZE : length,
			  O_WRONLY | O_CREAT))
		return EXIT_FAILURE;
	return write_rounds(transfer, length, input, name);
}

static int write_from(struct transfer *transfer, const char *path)
{
	int input, status;

	if (strcmp(path, "-") == 0)
		return write_file(transfer, STDIN_FILENO, "standard input");
	input = open(path, O_RDONLY | O_CLOEXEC);
	if (input < 0)
		return fail("%s: %s", path, strerror(errno));
	status = write_file(transfer, input, path);
	close(input);
	return status;
}

int command_write(int argc, char **argv)
{
	static const struct option options[] = {{"input", required_argument, NULL, 'i'},
						{"append", no_argument, NULL, OPTION_APPEND},
						{"durable", no_argument, NULL, OPTION_DURABLE},
						TRANSFER_OPTIONS,
						{0}};
	struct transfer transfer = {0};
	const char *input = NULL;
	int option, status = 0;

	while (status == 0 && (option = next_option(argc, argv, options)) != -1) {
		if (option == 'i')
			input = optarg;
		else if (option == OPTION_APPEND)
			transfer.flags |= GDSFS_APPEND;
		else if (option == OPTION_DURABLE)
			transfer.flags |= GDSFS_DURABLE;
		else
			status = transfer_option(&transfer, argv[0], option);
	}
	if (status)
		return status;
	if (argc - optind != 1 || !input)
		return usage_error(argv[0], "write takes one file, and --input PATH or --input -");
	if (transfer.offset && (transfer.flags & GDSFS_APPEND))
		return usage_error(argv[0], "--offset and --append exclude each other");
	transfer.path = argv[optind];

	status = transfer_close(&transfer, write_from(&transfer, input));
	if (status == 0)
		transfer_report(&transfer, "wrote", "from");
	return status;
}
