/* Tries libcufile's names in turn, and turns away what only looks like it. */
#include "engine/dma/loader.h"

#include "engine/base/util.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Versioned names come first: a bare libcufile.so is for the linker, and may be a stub. */
static const char *const usual_names[] = {"libcufile.so.0", "libcufile.so.1", "libcufile.so"};

static const char *path_of(void *library)
{
	struct link_map *map;

	return dlinfo(library, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : "";
}

/* Returns NULL, or what is wrong with the library. */
static const char *bind_functions(void *library, struct cufile_functions *functions)
{
	*functions = (struct cufile_functions){
		.library = library,
		.driver_open = dlsym(library, "cuFileDriverOpen"),
		.handle_register = dlsym(library, "cuFileHandleRegister"),
		.handle_deregister = dlsym(library, "cuFileHandleDeregister"),
		.buffer_register = dlsym(library, "cuFileBufRegister"),
		.buffer_deregister = dlsym(library, "cuFileBufDeregister"),
		.read = dlsym(library, "cuFileRead"),
		.write = dlsym(library, "cuFileWrite"),
	};
	if (dlsym(library, "gdsfs_cufile_dropin"))
		return "gdsfs's own drop-in";
	/* The toolkit's stubs have every name, and live in a folder of their own. */
	if (!functions->driver_open || !functions->handle_register ||
	    !functions->handle_deregister || !functions->buffer_register ||
	    !functions->buffer_deregister || !functions->read || !functions->write ||
	    strstr(path_of(library), "/stubs/"))
		return "a stub";
	return NULL;
}

/* Returns whether `name` is the library. `detail` then has its path, and else one more try. */
static bool try_name(const char *name, struct cufile_functions *functions, char *detail,
		     size_t size)
{
	void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
	const char *fault = library ? bind_functions(library, functions) : "not found";
	size_t used = strlen(detail);

	if (!fault) {
		snprintf(detail, size, "%s", path_of(library));
		return true;
	}
	snprintf(detail + used, size - used, "%s %s (%s)", used ? "," : "tried", name, fault);
	if (library)
		dlclose(library);
	return false;
}

/* For when a stub or the drop-in answers to the bare name, or the loader's path lacks CUDA. */
static bool try_folders(const char *folders, struct cufile_functions *functions, char *detail,
			size_t size)
{
	while (folders && *folders) {
		size_t length = strcspn(folders, ":");
		char path[PATH_MAX];

		snprintf(path, sizeof(path), "%.*s/%s", (int)length, folders, usual_names[0]);
		if (*folders == '/' && access(path, R_OK) == 0 &&
		    try_name(path, functions, detail, size))
			return true;
		folders += length + (folders[length] == ':');
	}
	return false;
}

int cufile_load(const char *name, struct cufile_functions *functions, char *detail, size_t size)
{
	*detail = '\0';
	if (*name)
		return try_name(name, functions, detail, size) ? 0 : -ENOENT;
	for (size_t i = 0; i < ARRAY_SIZE(usual_names); i++)
		if (try_name(usual_names[i], functions, detail, size))
			return 0;
	if (try_folders(secure_getenv("LD_LIBRARY_PATH"), functions, detail, size) ||
	    try_folders("/usr/local/cuda/lib64:/opt/cuda/lib64", functions, detail, size))
		return 0;
	return -ENOENT;
}
