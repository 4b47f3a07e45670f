/* Looks at the mount under test and at its processes. */
#include "tests/support/mount.h"

#include "engine/base/fd.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

static const char *variable(const char *name)
{
	const char *value = getenv(name);

	if (!value)
		fail("$%s is not set; run this through its bats suite", name);
	return value;
}

const char *mount_path(void)
{
	return variable("MNT");
}

const char *backing_path(void)
{
	return variable("BACKING");
}

pid_t daemon_pid(void)
{
	return (pid_t)strtol(variable("DAEMON_PID"), NULL, 10);
}

static int root = -1;

static void open_root(void)
{
	root = open(mount_path(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	expect_success(root);
}

int mount_root(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, open_root);
	return root;
}

/* The number on the line that starts with `name` and `separator`. */
static uint64_t number_in(const char *path, const char *name, char separator)
{
	char text[16 * KIB] = "\n";
	char start[80];
	const char *line;

	expect(read_text(path, text + 1, sizeof(text) - 1) > 0);
	snprintf(start, sizeof(start), "\n%s%c", name, separator);
	line = strstr(text, start);
	if (!line)
		fail("%s has no %s", path, name);
	return strtoull(line + strlen(start), NULL, 10);
}

uint64_t counter(const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/.gdsfs/stats", mount_path());
	return number_in(path, name, ' ');
}

uint64_t process_status(pid_t pid, const char *name)
{
	char path[64];

	snprintf(path, sizeof(path), "/proc/%d/status", pid);
	return number_in(path, name, ':');
}

pid_t worker_pid(void)
{
	struct gdsfs_query query = {0};

	expect_success(ioctl(mount_root(), GDSFS_IOC_QUERY, &query));
	return query.worker_pid;
}

void kill_worker(void)
{
	pid_t worker = worker_pid();

	expect(worker > 0);
	expect_success(kill(worker, SIGKILL));
	expect_soon(worker_pid() != worker);
}

unsigned int count_descriptors(pid_t pid)
{
	unsigned int count = 0;
	char path[64];
	DIR *listing;

	snprintf(path, sizeof(path), "/proc/%d/fd", pid);
	listing = opendir(path);
	expect(listing);
	while (readdir(listing))
		count++;
	closedir(listing);
	return count - 2;
}

bool process_maps(pid_t pid, const char *text)
{
	char path[64], line[PATH_MAX];
	bool found = false;
	FILE *maps;

	snprintf(path, sizeof(path), "/proc/%d/maps", pid);
	maps = fopen(path, "re");
	if (!maps)
		return false;
	while (!found && fgets(line, sizeof(line), maps))
		found = strstr(line, text);
	fclose(maps);
	return found;
}

bool has_gpudirect(void)
{
	return access("/proc/driver/nvidia-fs", F_OK) == 0;
}

void faults_on(void)
{
	expect_success(close(creat(variable("FAULT_GATE"), 0666)));
}

void faults_off(void)
{
	expect(unlink(variable("FAULT_GATE")) == 0 || errno == ENOENT);
}

static int countdown = -1;

void faults_at(unsigned int call_number)
{
	close_fd(&countdown);
	countdown = open(variable("FAULT_GATE"), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
	expect_success(ftruncate(countdown, call_number));
}

bool fault_has_struck(void)
{
	faults_off();
	return lseek(countdown, 0, SEEK_END) == 0;
}
