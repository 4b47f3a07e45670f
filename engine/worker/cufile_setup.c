/* Makes the worker a safe place for libcufile: no log file, and no silent compatibility mode. */
#include "engine/base/fd.h"
#include "engine/worker/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <json-c/json.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define SITE_CONFIGURATION "/etc/cufile.json"

struct setup {
	char *site_path;
	bool allow_compat;
	int fd; /* the memfd that CUFILE_ENV_PATH_JSON names */
};

static struct json_object *object_at(struct json_object *parent, const char *key)
{
	struct json_object *child = json_object_object_get(parent, key);

	if (!json_object_is_type(child, json_type_object)) {
		child = json_object_new_object();
		json_object_object_add(parent, key, child);
	}
	return child;
}

/* The site's settings are kept, but for the compatibility mode. */
static int write_configuration(void *argument)
{
	const struct setup *setup = argument;
	struct json_object *root = json_object_from_file(setup->site_path), *properties;
	int error;

	worker_send_event(EVENT_LOADING_CUFILE, GDSFS_REASON_NONE, "%s", setup->site_path);
	if (!json_object_is_type(root, json_type_object)) {
		json_object_put(root);
		root = json_object_new_object();
	}
	properties = root ? object_at(root, "properties") : NULL;
	if (!properties) {
		json_object_put(root);
		return -ENOMEM;
	}
	json_object_object_add(properties, "allow_compat_mode",
			       json_object_new_boolean(setup->allow_compat));
	error = json_object_to_fd(setup->fd, root, JSON_C_TO_STRING_PRETTY) < 0 ? -EIO : 0;
	json_object_put(root);
	return error;
}

/* libcufile has been known to close descriptor 0, which the next request's file would then get. */
static void refill_standard_fds(void *argument)
{
	(void)argument;
	for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
		int null = fcntl(fd, F_GETFD) < 0 ? open("/dev/null", O_RDWR) : -1;

		if (null > STDERR_FILENO)
			close(null);
	}
}

static void explain(void *argument, enum gdsfs_reason reason, const char *detail)
{
	(void)argument;
	worker_send_event(reason == GDSFS_REASON_NONE ? EVENT_DMA_WORKS : EVENT_FALLBACK, reason,
			  "%s", detail);
}

/* The environment is set now, while there is no thread that could be reading it. */
struct dma *cufile_set_up(const struct hello_message *hello)
{
	static struct setup setup;
	const char *site_path = getenv("CUFILE_ENV_PATH_JSON");

	setup.site_path = strdup(site_path ? site_path : SITE_CONFIGURATION);
	setup.allow_compat = hello->cufile_compat;
	setup.fd = memfd_create("cufile.json", MFD_CLOEXEC);
	if (!setup.site_path || setup.fd < 0)
		return NULL;
	setenv("CUFILE_ENV_PATH_JSON", fd_path(setup.fd).text, true);
	setenv("CUFILE_LOGFILE_PATH", "/dev/null", false);
	if (!setup.allow_compat) {
		unsetenv("CUFILE_FORCE_COMPAT_MODE");
		unsetenv("CUFILE_ALLOW_COMPAT_MODE");
	}
	return dma_create(&(struct dma_settings){
		.library = hello->cufile_library,
		.refusal = hello->dma_refusal,
		.allow_compat = setup.allow_compat,
		.before_load = write_configuration,
		.after_open = refill_standard_fds,
		.explain = explain,
		.argument = &setup,
	});
}
