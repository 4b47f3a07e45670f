/* Keeps each claim as a file whose name says all about it. */
#include "tests/doubles/claims.h"

#include "engine/base/util.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/stat.h>

#define DEFAULT_DIRECTORY "/dev/shm/cuda-double"

struct name {
	char text[128];
};

static int directory = -1;
static uint64_t self;
static uint64_t last_serial;

static struct name lock_name(const char *prefix, uint64_t owner)
{
	struct name name;

	snprintf(name.text, sizeof(name.text), "%s.%" PRIu64, prefix, owner);
	return name;
}

static struct name claim_name(const struct claim *claim)
{
	struct name name;

	snprintf(name.text, sizeof(name.text), "%" PRIu64 ".%" PRIu64 ".%" PRIu64 ".%u.%u.%d",
		 claim->owner, claim->serial, claim->bytes, claim->kind, claim->gpu, claim->pid);
	return name;
}

static bool parse_claim(const char *text, struct claim *claim)
{
	uint64_t fields[6];

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
		char *end;

		fields[i] = strtoull(text, &end, 10);
		if (end == text)
			return false;
		text = *end ? end + 1 : end;
	}
	*claim = (struct claim){.owner = fields[0],
				.serial = fields[1],
				.bytes = fields[2],
				.kind = (uint32_t)fields[3],
				.gpu = (uint32_t)fields[4],
				.pid = (int32_t)fields[5]};
	return claim->kind < CLAIM_KIND_COUNT;
}

static bool is_alive(uint64_t owner)
{
	struct flock lock = {.l_type = F_WRLCK};
	bool alive;
	int fd;

	/* To close any descriptor of our own file would drop its lock. */
	if (owner == self)
		return true;
	fd = openat(directory, lock_name("alive", owner).text, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return errno != ENOENT;
	alive = fcntl(fd, F_GETLK, &lock) < 0 || lock.l_type != F_UNLCK;
	close(fd);
	if (!alive)
		unlinkat(directory, lock_name("alive", owner).text, 0);
	return alive;
}

static int create_file(const char *name)
{
	int fd = openat(directory, name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);

	if (fd < 0)
		return -errno;
	fchmod(fd, 0666);
	return fd;
}

static void each_claim(void (*visit)(void *argument, const struct claim *claim, uint64_t sharers),
		       void *argument)
{
	int fd = openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *listing = fd < 0 ? NULL : fdopendir(fd);
	const struct dirent *entry;

	if (!listing) {
		close_fd(&fd);
		return;
	}
	while ((entry = readdir(listing))) {
		struct claim claim;
		struct stat st;

		if (parse_claim(entry->d_name, &claim) &&
		    fstatat(directory, entry->d_name, &st, 0) == 0)
			visit(argument, &claim, max_u64(st.st_nlink, 1));
	}
	closedir(listing);
}

/* Removes a claim of a dead process, or of `*leaving`. */
static void sweep(void *leaving, const struct claim *claim, uint64_t sharers)
{
	(void)sharers;
	/* A test that looks at the claims has a second copy of this file, which has not joined. */
	if (!self && claim->pid == getpid())
		return;
	if ((leaving && claim->owner == *(uint64_t *)leaving) || !is_alive(claim->owner))
		claim_remove(claim);
}

int claims_open(void)
{
	const char *path = getenv("CUDA_DOUBLE_DIR");

	if (!path || !*path)
		path = DEFAULT_DIRECTORY;
	if (mkdir(path, 0777) == 0)
		chmod(path, 0777);
	directory = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return directory < 0 ? -errno : 0;
}

int claims_join(void)
{
	struct flock lock = {.l_type = F_WRLCK};
	struct claim process = {.kind = CLAIM_PROCESS};
	int fd;

	if (getrandom(&self, sizeof(self), 0) < 0)
		return -errno;
	/* This descriptor stays open for good. */
	fd = create_file(lock_name("alive", self).text);
	if (fd < 0)
		return fd;
	if (fcntl(fd, F_SETLK, &lock) < 0)
		return -errno;
	each_claim(sweep, NULL);
	fd = claim_create(&process);
	return fd < 0 ? fd : close(fd);
}

void claims_leave(void)
{
	each_claim(sweep, &self);
	unlinkat(directory, lock_name("alive", self).text, 0);
}

static struct name name_new_claim(struct claim *claim)
{
	claim->owner = self;
	claim->serial = ++last_serial;
	claim->pid = getpid();
	return claim_name(claim);
}

int claim_create(struct claim *claim)
{
	return create_file(name_new_claim(claim).text);
}

int claim_import(struct claim *claim, const struct claim *origin)
{
	struct name name = name_new_claim(claim);
	int fd;

	if (origin->owner == self)
		return -EEXIST;
	if (origin->kind != CLAIM_MEMORY || !is_alive(origin->owner))
		return -ESTALE;
	if (linkat(directory, claim_name(origin).text, directory, name.text, 0) < 0)
		return -ESTALE;
	fd = openat(directory, name.text, O_RDWR | O_CLOEXEC);
	if (fd < 0) {
		fd = -errno;
		claim_remove(claim);
	}
	return fd;
}

void claim_remove(const struct claim *claim)
{
	unlinkat(directory, claim_name(claim).text, 0);
}

void claims_visit(void (*visit)(void *argument, const struct claim *claim, uint64_t sharers),
		  void *argument)
{
	each_claim(sweep, NULL);
	each_claim(visit, argument);
}
