/*
 * Learns a caller's groups and capabilities from /proc, and lends them to one thread. The switches
 * are raw system calls, because the C library's apply to every thread of the process.
 */
#include "fs/tree/caller.h"

#include "fs/tree/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#define INITIAL_USER_NAMESPACE 0xEFFFFFFDU /* the kernel's fixed inode number for it */
#define STATUS_SIZE 4096		   /* enough for some 250 groups */

#ifndef SYS_setgroups32
#define SYS_setgroups32 SYS_setgroups
#endif

/* Returns the text, in `small` if it fits and else in memory to free; or NULL, with errno. */
static char *read_status(pid_t thread, char small[STATUS_SIZE])
{
	char path[sizeof("/proc/-2147483648/status")];
	char *text = small;
	ssize_t length = -1;
	int fd;

	snprintf(path, sizeof(path), "/proc/%d/status", thread);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return NULL;
	for (size_t size = STATUS_SIZE; text; text = malloc(size *= 16)) {
		length = pread(fd, text, size, 0);
		if (length >= 0 && (size_t)length < size)
			break;
		if (text != small)
			free(text);
		if (length < 0)
			break;
	}
	close(fd);
	if (!text || length < 0)
		return NULL;
	text[length] = '\0';
	return text;
}

/* Returns what follows the label, which starts with a newline: a process's name cannot hold one. */
static const char *field(const char *status, const char *label)
{
	const char *line = strstr(status, label);

	return line ? line + strlen(label) : NULL;
}

static int parse_groups(const char *text, struct caller *caller)
{
	size_t length = strcspn(text, "\n");
	char *end;

	caller->groups = malloc((length / 2 + 1) * sizeof(gid_t));
	if (!caller->groups)
		return -ENOMEM;
	for (text += strspn(text, " \t"); *text >= '0' && *text <= '9';
	     text = end + strspn(end, " \t"))
		caller->groups[caller->group_count++] = (gid_t)strtoul(text, &end, 10);
	return 0;
}

/* The line has the real, effective, saved and filesystem ids. */
static uid_t parse_filesystem_uid(const char *text)
{
	unsigned long uid = 0;
	char *end;

	for (int i = 0; i < 4; i++, text = end)
		uid = strtoul(text, &end, 10);
	return (uid_t)uid;
}

static ino_t user_namespace_of(pid_t thread)
{
	char path[sizeof("/proc/-2147483648/ns/user")];
	struct stat st;

	snprintf(path, sizeof(path), "/proc/%d/ns/user", thread);
	return stat(path, &st) < 0 ? 0 : st.st_ino;
}

static int parse_status(const struct daemon_rights *rights, const char *status,
			struct caller *caller)
{
	const char *process = field(status, "\nTgid:");
	const char *uids = field(status, "\nUid:");
	const char *groups = field(status, "\nGroups:");
	const char *effective = field(status, "\nCapEff:");

	if (!process || !uids || !groups || !effective)
		return -EACCES;
	caller->process = (pid_t)strtol(process, NULL, 10);
	caller->capabilities = strtoull(effective, NULL, 16);
	/* The uids differ when the kernel acts under borrowed credentials, as access(2) does. */
	if (caller->capabilities && (parse_filesystem_uid(uids) != caller->uid ||
				     user_namespace_of(caller->thread) != rights->user_namespace))
		caller->capabilities = 0;
	return parse_groups(groups, caller);
}

static int identify_by_status(const struct daemon_rights *rights, struct caller *caller)
{
	char small[STATUS_SIZE];
	char *status;
	int error;

	if (!daemon_sees(rights, caller->thread))
		return -EACCES;
	status = read_status(caller->thread, small);
	if (!status)
		return errno == EMFILE || errno == ENFILE || errno == ENOMEM ? -ENOMEM : -EACCES;
	error = parse_status(rights, status, caller);
	if (status != small)
		free(status);
	return error;
}

int caller_identify(fuse_req_t request, struct caller *caller)
{
	const struct fuse_ctx *context = fuse_req_ctx(request);
	const struct daemon_rights *rights = &tree_of(request)->rights;
	int error;

	*caller = (struct caller){.uid = context->uid, .gid = context->gid, .thread = context->pid};
	error = identify_by_status(rights, caller);
	if (error != -EACCES || (caller->uid != rights->self.uid && caller->uid != 0))
		return error;
	/* Root and the daemon's own user gain nothing by the daemon's rights. */
	caller->capabilities = rights->self.capabilities;
	return 0;
}

void caller_release(struct caller *caller)
{
	free(caller->groups);
	caller->groups = NULL;
	caller->group_count = 0;
}

static int set_capabilities(const struct daemon_rights *rights, uint64_t effective)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct data[2];

	for (unsigned int i = 0; i < ARRAY_SIZE(data); i++) {
		data[i].effective = (uint32_t)((effective & rights->permitted) >> (32 * i));
		data[i].permitted = (uint32_t)(rights->permitted >> (32 * i));
		data[i].inheritable = (uint32_t)(rights->inheritable >> (32 * i));
	}
	return syscall(SYS_capset, &header, data) < 0 ? -errno : 0;
}

/* Needs the daemon's capabilities in effect. */
static int become(const struct daemon_rights *rights, const struct caller *caller)
{
	if (syscall(SYS_setgroups32, caller->group_count, caller->groups) < 0)
		return -errno;
	/* These two report no failure, but return the id in force. */
	setfsgid(caller->gid);
	setfsuid(caller->uid);
	if ((gid_t)setfsgid((gid_t)-1) != caller->gid || (uid_t)setfsuid((uid_t)-1) != caller->uid)
		return -EPERM;
	return set_capabilities(rights, caller->capabilities);
}

int caller_enter(struct mount *mount, const struct caller *caller)
{
	const struct daemon_rights *rights = &mount->tree->rights;
	int error;

	if (!rights->can_switch)
		return caller->uid == rights->self.uid || caller->uid == 0 ? 0 : -EPERM;
	error = become(rights, caller);
	if (error)
		caller_leave(mount);
	return error;
}

int caller_borrow(struct mount *mount, const struct caller *caller, int capability)
{
	const struct daemon_rights *rights = &mount->tree->rights;

	if (!rights->can_switch)
		return 0;
	return set_capabilities(rights, caller->capabilities | CAPABILITY(capability));
}

void caller_leave(struct mount *mount)
{
	const struct daemon_rights *rights = &mount->tree->rights;

	if (!rights->can_switch)
		return;
	/* Only a lack of kernel memory can refuse, and the thread must not serve on as another. */
	while (set_capabilities(rights, rights->self.capabilities) || become(rights, &rights->self))
		usleep(10000);
}

/* /proc names processes as FUSE does only if it belongs to the daemon's pid namespace. */
static bool proc_is_ours(void)
{
	char link[16] = "";

	return readlink("/proc/self", link, sizeof(link) - 1) > 0 &&
	       strtol(link, NULL, 10) == getpid();
}

int daemon_rights_read(struct daemon_rights *rights)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct data[2] = {0};
	struct caller *self = &rights->self;
	int count = getgroups(0, NULL);
	struct stat st;

	*rights = (struct daemon_rights){.self = {.uid = geteuid(), .gid = getegid()}};
	self->groups = calloc((size_t)count + 1, sizeof(gid_t));
	if (!self->groups || getgroups(count, self->groups) < 0 ||
	    syscall(SYS_capget, &header, data) < 0)
		return -errno;
	self->group_count = (size_t)count;
	for (unsigned int i = 0; i < ARRAY_SIZE(data); i++) {
		self->capabilities |= (uint64_t)data[i].effective << (32 * i);
		rights->permitted |= (uint64_t)data[i].permitted << (32 * i);
		rights->inheritable |= (uint64_t)data[i].inheritable << (32 * i);
	}
	rights->user_namespace = stat("/proc/self/ns/user", &st) < 0 ? 0 : st.st_ino;
	rights->sees_callers = proc_is_ours();
	/* A user namespace may forbid setgroups whatever the capabilities, so try it. */
	rights->can_switch = self->capabilities & CAPABILITY(CAP_SETUID) && !become(rights, self);
	return 0;
}

bool daemon_is_capable(const struct daemon_rights *rights, int capability)
{
	return rights->self.capabilities & CAPABILITY(capability) &&
	       (!rights->user_namespace || rights->user_namespace == INITIAL_USER_NAMESPACE);
}
