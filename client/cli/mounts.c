/* Looks a path up in /proc/self/mountinfo. */
#include "client/cli/mounts.h"

#include "client/cli/cli.h"
#include "engine/base/fd.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/sysmacros.h>

#define DEVICE_FIELD 2
#define MOUNTPOINT_FIELD 4

/* The kernel writes a space, tab, newline or backslash as a backslash and three octal digits. */
static void copy_unescaped(char *to, size_t size, const char *from)
{
	size_t used = 0;

	while (*from && used + 1 < size) {
		if (from[0] == '\\' && strspn(from + 1, "01234567") >= 3) {
			to[used++] = (char)((from[1] - '0') << 6 | (from[2] - '0') << 3 |
					    (from[3] - '0'));
			from += 4;
		} else {
			to[used++] = *from++;
		}
	}
	to[used] = '\0';
}

static dev_t parse_device(const char *text)
{
	char *colon;
	unsigned int major_number = (unsigned int)strtoul(text, &colon, 10);

	return *colon == ':' ? makedev(major_number, strtoul(colon + 1, NULL, 10)) : 0;
}

static int parse_line(char *line, struct mount_entry *entry)
{
	char *tail = strstr(line, " - ");
	const char *field = NULL;

	if (!tail)
		return -EPROTO;
	tail += strlen(" - ");
	copy_unescaped(entry->type, sizeof(entry->type), strsep(&tail, " "));
	for (int i = 0; i <= MOUNTPOINT_FIELD; i++) {
		field = strsep(&line, " ");
		if (field && i == DEVICE_FIELD)
			entry->device = parse_device(field);
	}
	if (!field || !tail)
		return -EPROTO;
	copy_unescaped(entry->mountpoint, sizeof(entry->mountpoint), field);
	copy_unescaped(entry->source, sizeof(entry->source), strsep(&tail, " "));
	entry->is_gdsfs = strcmp(entry->type, "fuse.gdsfs") == 0;
	return 0;
}

static int read_entry(long id, struct mount_entry *entry)
{
	FILE *table = fopen("/proc/self/mountinfo", "re");
	int error = -ENOENT;
	char *line = NULL;
	size_t size = 0;

	if (!table)
		return -errno;
	while (error == -ENOENT && getline(&line, &size, table) > 0)
		if (strtol(line, NULL, 10) == id)
			error = parse_line(line, entry);
	free(line);
	fclose(table);
	return error;
}

static long mount_id_of(int fd)
{
	char path[64], text[256];
	const char *field;
	int length;

	snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", fd);
	length = read_text(path, text, sizeof(text));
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
		return fail("%s is not on a gdsfs mount; 'findmnt -t fuse.gdsfs' lists them", path);
	return 0;
}

int open_virtual_file(const struct mount_entry *entry, const char *name)
{
	char path[PATH_MAX + NAME_MAX];
	int fd;

	snprintf(path, sizeof(path), "%s/.gdsfs/%s", entry->mountpoint, name);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	return fd < 0 ? -errno : fd;
}
