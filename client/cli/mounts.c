/* Looks a path up in /proc/self/mountinfo. */
#include "client/cli/mounts.h"

#include "client/cli/cli.h"
#include "engine/base/fd.h"
#include "engine/base/mountinfo.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

struct search {
	long id;
	struct mount_entry *entry;
	bool found;
};

static void take_if_sought(const struct mount_line *line, void *argument)
{
	struct search *search = argument;
	struct mount_entry *entry = search->entry;

	if (line->id != search->id)
		return;
	snprintf(entry->mountpoint, sizeof(entry->mountpoint), "%s", line->mountpoint);
	snprintf(entry->source, sizeof(entry->source), "%s", line->source);
	snprintf(entry->type, sizeof(entry->type), "%s", line->type);
	entry->device = line->device;
	entry->is_gdsfs = strcmp(entry->type, "fuse.gdsfs") == 0;
	search->found = true;
}

static int read_entry(long id, struct mount_entry *entry)
{
	struct search search = {.id = id, .entry = entry};
	int error = mountinfo_read("/proc/self/mountinfo", take_if_sought, &search);

	return error || search.found ? error : -ENOENT;
}

static long mount_id_of(int fd)
{
	char text[256];
	const char *field;
	int length = read_text(fd_info_path(fd).text, text, sizeof(text));

	if (length < 0)
		return length;
	field = strstr(text, "mnt_id:");
	return field ? strtol(field + strlen("mnt_id:"), NULL, 10) : -EPROTO;
}

int find_mount(const char *path, struct mount_entry *entry)
{
	char resolved[PATH_MAX] = "";
	int fd = open(path, O_PATH | O_CLOEXEC);
	long id;
	int error;

	if (fd < 0)
		return -errno;
	id = readlink(fd_path(fd).text, resolved, sizeof(resolved) - 1) < 0 ? -errno
									    : mount_id_of(fd);
	close(fd);
	error = id < 0 ? (int)id : read_entry(id, entry);
	entry->is_mountpoint = !error && strcmp(resolved, entry->mountpoint) == 0;
	return error;
}

int find_gdsfs_mount(const char *path, struct mount_entry *entry)
{
	int error = find_mount(path, entry);

	if (error)
		return fail("%s: %s", path, error_text(error));
	if (!entry->is_gdsfs)
		return fail("%s is not on a gdsfs mount; 'gdsfs mounts' lists them", path);
	return 0;
}

struct listing {
	void (*visit)(const struct mount_entry *entry, void *argument);
	void *argument;
};

static void visit_if_shown(const struct mount_line *line, void *argument)
{
	const struct listing *listing = argument;
	struct mount_entry entry;
	int fd = strcmp(line->type, "fuse.gdsfs") == 0 ? open(line->mountpoint, O_PATH | O_CLOEXEC)
						       : -1;
	bool is_shown = fd >= 0 && mount_id_of(fd) == line->id;

	close_fd(&fd);
	if (!is_shown)
		return;
	take_if_sought(line, &(struct search){.id = line->id, .entry = &entry});
	entry.is_mountpoint = true;
	listing->visit(&entry, listing->argument);
}

int each_gdsfs_mount(void (*visit)(const struct mount_entry *entry, void *argument), void *argument)
{
	return mountinfo_read("/proc/self/mountinfo", visit_if_shown,
			      &(struct listing){visit, argument});
}

int open_virtual_file(const struct mount_entry *entry, const char *name)
{
	char path[PATH_MAX + NAME_MAX];
	int fd;

	snprintf(path, sizeof(path), "%s/.gdsfs/%s", entry->mountpoint, name);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}
