/* gdsfs run: starts a program so that it and its children get gdsfs's libcufile, not NVIDIA's. */
#include "client/cli/cli.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define LIBRARY "libcufile.so.0"

/* As env(1) has them, so that they differ from what the program itself is likely to return. */
#define EXIT_CANNOT_PREPARE 125
#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127

static bool is_libcufile(const char *path)
{
	return strncmp(basename(path), "libcufile.so", strlen("libcufile.so")) == 0;
}

/* Last, because a sanitizer's runtime must be first; but in place of any other libcufile. */
static int preload(const char *library)
{
	const char *old = getenv("LD_PRELOAD");
	char *entries = strdup(old ? old : "");
	char *list = entries ? malloc(strlen(entries) + strlen(library) + 2) : NULL;
	char *end = list;
	int error = -ENOMEM;

	if (list) {
		for (char *rest = entries, *entry; (entry = strsep(&rest, ": "));)
			if (*entry && !is_libcufile(entry))
				end = stpcpy(stpcpy(end, entry), ":");
		stpcpy(end, library);
		error = setenv("LD_PRELOAD", list, 1) < 0 ? -errno : 0;
	}
	free(list);
	free(entries);
	return error;
}

/* An empty entry would stand for the working directory. */
static int search_first(const char *folder)
{
	const char *old = getenv("LD_LIBRARY_PATH");
	char *list;
	int error;

	if (asprintf(&list, "%s%s%s", folder, old && *old ? ":" : "", old ? old : "") < 0)
		return -ENOMEM;
	error = setenv("LD_LIBRARY_PATH", list, 1) < 0 ? -errno : 0;
	free(list);
	return error;
}

static int set_unless_found(const char *path, const char *variable, const char *value)
{
	return access(path, F_OK) < 0 && setenv(variable, value, 0) < 0 ? -errno : 0;
}

/*
 * KvikIO avoids libcufile where udev is missing, and its stream calls where no configuration is.
 * Elsewhere its own default is the better one: that falls back on a file without O_DIRECT.
 */
static int satisfy_kvikio(const char *folder)
{
	char configuration[PATH_MAX + sizeof("/cufile.json")];
	int error = set_unless_found("/run/udev", "KVIKIO_COMPAT_MODE", "OFF");

	if (error)
		return error;
	snprintf(configuration, sizeof(configuration), "%s/cufile.json", folder);
	return set_unless_found("/etc/cufile.json", "CUFILE_ENV_PATH_JSON", configuration);
}

static int prepare_environment(void)
{
	char library[PATH_MAX];
	char folder[PATH_MAX];
	int error = installed_path("lib/gdsfs/" LIBRARY, library);

	if (!error && access(library, R_OK) < 0)
		error = -errno;
	if (error)
		return fail("lib/gdsfs/" LIBRARY " beside this program's bin/: %s; reinstall gdsfs",
			    strerror(-error));
	if (strpbrk(library, ":;$"))
		return fail("%s: the dynamic linker cannot be given a path with ':', ';' or '$'; "
			    "install gdsfs elsewhere",
			    library);
	snprintf(folder, sizeof(folder), "%.*s", (int)(basename(library) - library - 1), library);

	/* LD_PRELOAD cannot hold a space, but LD_LIBRARY_PATH can. */
	error = preload(strchr(library, ' ') ? LIBRARY : library);
	if (!error)
		error = search_first(folder);
	if (!error)
		error = satisfy_kvikio(folder);
	return error ? fail("the environment: %s", strerror(-error)) : 0;
}

int command_run(int argc, char **argv)
{
	bool separated = argc > 1 && strcmp(argv[1], "--") == 0;
	char **command = &argv[separated ? 2 : 1];
	int error;

	if (!command[0])
		return usage_error(argv[0], "run needs a command");
	if (!separated && command[0][0] == '-')
		return usage_error(argv[0], "unknown option '%s'", command[0]);
	if (prepare_environment())
		return EXIT_CANNOT_PREPARE;
	execvp(command[0], command);
	error = errno;
	note("%s: %s", command[0], strerror(error));
	return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}
