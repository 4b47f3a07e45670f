/* Messages and argument parsing for all subcommands. */
#include "client/cli/cli.h"

#include "engine/base/parse.h"

#include <errno.h>
#include <gdsfs/gdsfs.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

__attribute__((format(printf, 1, 0))) static void print_message(const char *format, va_list values)
{
	fputs("gdsfs: ", stderr);
	vfprintf(stderr, format, values);
}

void note(const char *format, ...)
{
	va_list values;

	va_start(values, format);
	print_message(format, values);
	va_end(values);
	fputc('\n', stderr);
}

int fail(const char *format, ...)
{
	va_list values;

	va_start(values, format);
	print_message(format, values);
	va_end(values);
	fputc('\n', stderr);
	return EXIT_FAILURE;
}

int usage_error(const char *command, const char *format, ...)
{
	va_list values;

	va_start(values, format);
	print_message(format, values);
	va_end(values);
	fprintf(stderr, "; see 'gdsfs help%s%s'\n", *command ? " " : "", command);
	return EXIT_USAGE;
}

const char *error_text(int error)
{
	if (error == -ENOTCONN || error == -ECONNABORTED)
		return "the mount's daemon has died; run 'gdsfs umount' on it, and mount again";
	if (error == -ECONNRESET)
		return "the mount's worker died; try again, and see .gdsfs/log in the mount";
	return strerror(-error);
}

int library_error(const char *subject, int error)
{
	const char *detail = gdsfs_error_text();

	if (!*detail)
		return fail("%s: %s", subject, error_text(error));
	return fail("%s: %s (%s)", subject, error_text(error), detail);
}

int open_context(struct gdsfs_context **context)
{
	int error = gdsfs_context_open(NULL, context);

	return error ? library_error("GDSFS_OPTIONS", error) : 0;
}

int check_gpu(int gpu)
{
	int count = gdsfs_gpu_count();

	if (count <= 0)
		return fail("no GPU is usable here; 'gdsfs doctor' says why");
	if (gpu >= count)
		return fail("there is no GPU %d; the last one is %d", gpu, count - 1);
	return 0;
}

int next_option(int argc, char **argv, const struct option *options)
{
	char letters[2 * 26 + 2] = ":";
	size_t used = 1;
	int option;

	for (const struct option *row = options; row->name; row++) {
		if (row->val < 'a' || row->val > 'z' || used + 2 >= sizeof(letters))
			continue;
		letters[used++] = (char)row->val;
		if (row->has_arg)
			letters[used++] = ':';
	}
	option = getopt_long(argc, argv, letters, options, NULL);
	if (option == ':')
		usage_error(argv[0], "%s needs a value", argv[optind - 1]);
	else if (option == '?' && optopt && strncmp(argv[optind - 1], "--", 2) != 0)
		usage_error(argv[0], "unknown option '-%c'", optopt);
	else if (option == '?')
		usage_error(argv[0], "unknown option '%s'", argv[optind - 1]);
	return option == ':' ? '?' : option;
}

int size_argument(const char *command, const char *option, const char *text, uint64_t *bytes)
{
	int error = parse_size(text, bytes);

	if (error == -ERANGE || (!error && *bytes > INT64_MAX))
		return usage_error(command, "%s '%s' is too large", option, text);
	if (error)
		return usage_error(command, "%s takes a size such as 4096 or 64M, not '%s'", option,
				   text);
	return 0;
}

int buffer_argument(const char *command, const char *text, int *gpu)
{
	uint64_t ordinal = 0;

	if (strcmp(text, "host") == 0) {
		*gpu = GDSFS_HOST;
		return 0;
	}
	if (strcmp(text, "gpu") != 0 &&
	    (strncmp(text, "gpu:", 4) != 0 || parse_u64(text + 4, &ordinal) || ordinal > INT_MAX))
		return usage_error(command, "--buffer takes host, gpu or gpu:N, not '%s'", text);
	*gpu = (int)ordinal;
	return 0;
}

struct size_text format_size(uint64_t bytes)
{
	static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
	struct size_text size;
	double value = (double)bytes;
	size_t unit = 0;

	while (value >= 1024) {
		value /= 1024;
		unit++;
	}
	snprintf(size.text, sizeof(size.text), "%.*f %s", unit ? 2 : 0, value, units[unit]);
	return size;
}

int installed_path(const char *relative, char path[PATH_MAX])
{
	char prefix[PATH_MAX];

	if (!realpath("/proc/self/exe", prefix))
		return -errno;
	for (int level = 0; level < 2; level++) {
		char *slash = strrchr(prefix, '/');

		if (slash)
			*slash = '\0';
	}
	if (snprintf(path, PATH_MAX, "%s/%s", prefix, relative) >= PATH_MAX)
		return -ENAMETOOLONG;
	return access(path, F_OK) < 0 ? -errno : 0;
}
