/* gdsfsd: reads its arguments, puts a mount together, serves it and takes it apart. */
#include "fs/attach.h"
#include "fs/base/log.h"
#include "fs/calls/calls.h"
#include "fs/config/config.h"
#include "fs/guard.h"
#include "fs/handshake.h"
#include "fs/lending/clone.h"
#include "fs/lending/hints.h"
#include "fs/loop.h"
#include "fs/occupant.h"
#include "fs/operations.h"
#include "fs/process.h"
#include "fs/requests/transfer.h"
#include "fs/status/stats.h"
#include "fs/tree/caller.h"
#include "fs/tree/lifecycle.h"
#include "fs/virtual/control.h"

#include <getopt.h>
#include <limits.h>
#include <stdlib.h>

#define THREADS_LIMIT 512
#define USUAL_DESCRIPTORS 8192
/* How long the requests in progress may take once no more are accepted. */
#define STOP_PATIENCE_NS (5 * NS_PER_S)

static const char usage[] =
	"usage: gdsfsd BACKING MOUNTPOINT [-o OPT,...] [--config FILE] [--foreground]\n"
	"       gdsfsd --check [-o OPT,...] [--config FILE]\n"
	"       gdsfsd --help-options\n";

struct arguments {
	const char *backing, *mountpoint;
	const char *config_file;
	char *options; /* every -o, joined */
	bool foreground;
	bool check;
};

/* Returns -1 to go on, or the status with which to exit. */
static int parse_arguments(int count, char **words, struct arguments *arguments)
{
	static const struct option options[] = {
		{"config", required_argument, NULL, 'c'},
		{"foreground", no_argument, NULL, 'f'},
		{"check", no_argument, NULL, 'k'},
		{"help-options", no_argument, NULL, 'O'},
		{"help", no_argument, NULL, 'h'},
		{"version", no_argument, NULL, 'V'},
		{0},
	};

	for (int option; (option = getopt_long(count, words, "o:fh", options, NULL)) != -1;) {
		switch (option) {
		case 'o':
			if (fuse_opt_add_opt(&arguments->options, optarg) != 0)
				return EXIT_FAILURE;
			break;
		case 'c':
			arguments->config_file = optarg;
			break;
		case 'f':
			arguments->foreground = true;
			break;
		case 'k':
			arguments->check = true;
			break;
		case 'O':
			settings_print_help(stdout);
			return EXIT_SUCCESS;
		case 'h':
			fputs(usage, stdout);
			return EXIT_SUCCESS;
		case 'V':
			printf("gdsfsd %s, libfuse %s\n", GDSFS_VERSION, fuse_pkgversion());
			return EXIT_SUCCESS;
		default:
			fputs(usage, stderr);
			return EXIT_FAILURE;
		}
	}
	if (arguments->check)
		return -1;
	if (count - optind != 2) {
		fputs(usage, stderr);
		return EXIT_FAILURE;
	}
	arguments->backing = words[optind];
	arguments->mountpoint = words[optind + 1];
	return -1;
}

static int find_directory(const char *role, const char *path, char canonical[PATH_MAX])
{
	struct stat st;
	int error = 0;

	if (!realpath(path, canonical) || stat(canonical, &st) < 0)
		error = -errno;
	else if (!S_ISDIR(st.st_mode))
		error = -ENOTDIR;
	if (error == -ENOTCONN)
		fprintf(stderr,
			"gdsfs: %s: a dead mount is in the way; clear it with `gdsfs umount`\n",
			path);
	else if (error)
		fprintf(stderr, "gdsfs: %s: %s; the %s must be an existing directory\n", path,
			strerror(-error), role);
	return error;
}

static int report(int error, const char *what)
{
	if (error)
		fprintf(stderr, "gdsfs: cannot %s: %s\n", what, strerror(-error));
	return error;
}

static int assemble(struct mount *mount, size_t fd_budget)
{
	bool lends = settings_current(mount->settings)->lend;
	int fd = open_backing_directory(mount);

	if (fd < 0)
		return fd;
	mount->stats = stats_create();
	mount->log = event_log_create(mount->mountpoint);
	if (lends) {
		mount->hints = hints_create();
		mount->read_only_clone = clone_read_only(mount->backing_path);
	}
	if (!mount->stats || !mount->log) {
		close(fd);
		return report(-ENOMEM, "start");
	}
	return report(tree_create(mount, fd, fd_budget, transfers_unpin_file),
		      "read the backing directory");
}

static void wait_for_the_end(struct mount *mount, struct loop *loop)
{
	for (int number; (number = process_next_signal()) == 0 || number == SIGHUP;) {
		if (number == SIGHUP) {
			control_reload(mount);
		} else {
			transfers_tidy(mount);
			tree_tidy(mount);
			loop_tidy(loop);
		}
	}
}

/* Nothing can be freed under a thread that is stuck, and nobody answers the mount any more. */
static void stop_serving(struct mount *mount, struct loop *loop, pid_t guard)
{
	bool stopped = transfers_stop(mount, STOP_PATIENCE_NS);
	uint64_t deadline_ns = now_ns() + STOP_PATIENCE_NS;

	stopped = loop_stop(loop, deadline_ns) && stopped;
	tree_stop(mount);
	while (stopped && mount->calls && !calls_are_done(mount->calls)) {
		stopped = now_ns() < deadline_ns;
		usleep(1000);
	}
	if (stopped)
		return;
	log_event(mount->log, LOG_ERR, LOG_EVERYONE,
		  "stopping with requests that the backing filesystem has not answered");
	if (!guard_unmount(guard, mount))
		unmount_if_on_top(mount);
	_exit(EXIT_FAILURE);
}

/* `parent_fd` is -1 in the foreground. */
static int serve(struct mount *mount, unsigned int max_threads, int parent_fd, pid_t guard)
{
	struct loop *loop = NULL;
	int error = report(transfers_start(mount), "start the transfer service");

	if (error)
		return error;
	error = handshake(mount);
	if (!error)
		error = calls_create(mount, &mount_hooks, max_threads, &mount->calls);
	error = report(error ? error : loop_start(mount, &loop), "serve the mount");
	if (!error) {
		raise_read_ahead(mount);
		if (parent_fd >= 0) {
			event_log_use_syslog(mount->log);
			process_ready(parent_fd);
		}
		wait_for_the_end(mount, loop);
		tree_write_back(mount);
	}
	stop_serving(mount, loop, guard);
	calls_destroy(mount->calls);
	transfers_destroy(mount);
	return error;
}

/*
 * Of the descriptors, open files and the cache get a half, and the threads' passing needs a
 * quarter, at four each. The rest is left to transfers.
 */
static int run(struct mount *mount, bool foreground, int *lock)
{
	size_t fd_limit = process_raise_descriptor_limit();
	int parent_fd = foreground ? -1 : process_fork(mount->mountpoint);
	pid_t guard = 0;
	int error;

	if (!foreground && parent_fd < 0)
		return report(parent_fd, "go into the background");
	process_take_signals();
	process_make_room_for_descriptors(min_u64(fd_limit, USUAL_DESCRIPTORS));
	threads_keep_small();
	error = report(error_of(chdir("/")), "enter /");
	if (!error)
		error = report(daemon_rights_read(mount->rights), "learn the daemon's own rights");
	if (!error)
		error = assemble(mount, fd_limit / 2);
	settings_note_mountpoint(mount->settings, mount->mountpoint);
	if (!error)
		error = attach(mount);
	mountpoint_unlock(lock);
	if (!error) {
		guard = guard_start(mount);
		error = report(guard < 0 ? guard : 0, "start the guard process");
	}
	if (!error)
		error = serve(mount, clamp_u64(fd_limit / 16, SHARES_LIMIT_MIN, THREADS_LIMIT),
			      parent_fd, guard);
	tree_destroy(mount);
	caller_release(&mount->rights->self);
	guard_stop(guard);
	detach(mount);
	close_fd(&mount->read_only_clone);
	hints_destroy(mount->hints);
	event_log_destroy(mount->log);
	stats_destroy(mount->stats);
	return error;
}

static int mount_once(const struct arguments *arguments, struct settings *settings)
{
	char backing[PATH_MAX], mountpoint[PATH_MAX];
	struct daemon_rights rights = {0};
	struct mount mount = {.backing_path = backing,
			      .mountpoint = mountpoint,
			      .settings = settings,
			      .rights = &rights,
			      .read_only_clone = -1,
			      .owner = geteuid()};
	int lock = -1, error = 0;

	process_clean_descriptors();
	if (realpath(arguments->backing, backing) && realpath(arguments->mountpoint, mountpoint)) {
		lock = mountpoint_lock(mountpoint);
		error = check_occupant(&mount);
	}
	if (!error)
		error = find_directory("backing directory", arguments->backing, backing);
	if (!error)
		error = find_directory("mountpoint", arguments->mountpoint, mountpoint);
	if (!error)
		error = run(&mount, arguments->foreground, &lock);
	mountpoint_unlock(&lock);
	/* A script has the mount that it asked for, but a supervisor has no daemon to watch. */
	return error == -EALREADY && !arguments->foreground ? 0 : error;
}

static int start(const struct arguments *arguments)
{
	char message[SETTINGS_ERROR_SIZE];
	struct settings *settings;
	int error = settings_load(arguments->config_file, arguments->options, &settings, message);

	if (error) {
		fprintf(stderr, "gdsfs: %s\n", message);
		return error;
	}
	if (arguments->check)
		settings_describe(settings, stdout);
	else
		error = mount_once(arguments, settings);
	settings_free(settings);
	return error;
}

int main(int count, char **words)
{
	struct arguments arguments = {0};
	int status = parse_arguments(count, words, &arguments);

	if (status < 0)
		status = start(&arguments) ? EXIT_FAILURE : EXIT_SUCCESS;
	free(arguments.options);
	return status;
}
