/*
 * fs-differential SEED STEPS MOUNT PLAIN: does the same random operations in two empty directories,
 * and stops at the first whose results differ. On the mount, some reads and writes are transfers.
 */
#include "tests/fs/check.h"

#include <dirent.h>
#include <err.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/xattr.h>

#define SLOTS 4
#define DATA_MAX (640 * KIB)

struct side {
	bool is_mount;
	int root;
	int files[SLOTS];
};

/* The arguments of one operation, which uses those that it needs. */
struct step {
	char path[16], other_path[16];
	unsigned int slot, other_slot, choice;
	off_t offset;
	size_t length;
};

static uint64_t random_state;
static char *buffer;
static int buffer_fd;

static uint64_t mix(uint64_t value)
{
	value = (value ^ value >> 31) * UINT64_C(0x9E3779B97F4A7C15);
	return value ^ value >> 29;
}

static unsigned int below(uint64_t bound)
{
	return (unsigned int)(mix(mix(++random_state)) % bound);
}

/* Turns what a call has returned in `bytes` into a result to compare. */
static long digest(const void *bytes, ssize_t length)
{
	uint64_t hash = (uint64_t)length;

	for (ssize_t i = 0; i < length; i++)
		hash = hash * 1099511628211U + ((const unsigned char *)bytes)[i];
	return length < 0 ? -1 : (long)(hash >> 1);
}

static char *fill(const struct step *step)
{
	for (size_t i = 0; i < step->length; i++)
		buffer[i] = (char)(step->choice + i + i / 253);
	return buffer;
}

static long do_open(struct side *side, const struct step *step)
{
	static const int flags[] = {
		O_RDONLY,
		O_RDWR,
		O_RDWR | O_CREAT,
		O_RDWR | O_CREAT | O_EXCL,
		O_RDWR | O_CREAT,
		O_RDWR | O_TRUNC,
		O_WRONLY | O_CREAT | O_APPEND,
		O_RDWR | O_CREAT | O_APPEND,
	};
	int fd = open(step->path, flags[step->choice % ARRAY_SIZE(flags)], 0666);

	if (fd < 0)
		return -1;
	if (S_ISDIR(fd_status(fd).st_mode))
		return close(fd);
	close_fd(&side->files[step->slot]);
	side->files[step->slot] = fd;
	return 0;
}

static long do_read(struct side *side, const struct step *step)
{
	return digest(buffer, pread(side->files[step->slot], buffer, step->length, step->offset));
}

static long do_write(struct side *side, const struct step *step)
{
	return pwrite(side->files[step->slot], fill(step), step->length, step->offset);
}

static long do_read_transfer(struct side *side, const struct step *step)
{
	if (!side->is_mount)
		return do_read(side, step);
	return digest(buffer, transfer(side->files[step->slot], false, buffer_fd, step->length,
				       (uint64_t)step->offset));
}

static long do_write_transfer(struct side *side, const struct step *step)
{
	if (!side->is_mount)
		return do_write(side, step);
	fill(step);
	return transfer(side->files[step->slot], true, buffer_fd, step->length,
			(uint64_t)step->offset);
}

/* Reads the whole file by a mapping and stores to it. The mapping stays for the steps to come. */
static long do_map(struct side *side, const struct step *step)
{
	int fd = side->files[step->slot];
	struct stat st;
	char *bytes;

	if (fstat(fd, &st) < 0)
		return -1;
	bytes = mmap(NULL, (size_t)st.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (bytes == MAP_FAILED)
		return -1;
	bytes[step->offset % st.st_size] = (char)step->choice;
	return digest(bytes, st.st_size);
}

static long do_truncate(struct side *side, const struct step *step)
{
	return step->choice % 2 ? ftruncate(side->files[step->slot], step->offset)
				: truncate(step->path, step->offset);
}

static long do_fallocate(struct side *side, const struct step *step)
{
	return fallocate(side->files[step->slot],
			 step->choice % 2 ? FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE : 0,
			 step->offset, (off_t)step->length);
}

static long do_copy(struct side *side, const struct step *step)
{
	off_t from = step->offset, to = (off_t)(step->choice % DATA_MAX);

	return copy_file_range(side->files[step->slot], &from, side->files[step->other_slot], &to,
			       step->length, 0);
}

static long do_stat(struct side *side, const struct step *step)
{
	struct stat st;

	if ((step->choice % 2 ? fstat(side->files[step->slot], &st) : lstat(step->path, &st)) < 0)
		return -1;
	if (S_ISDIR(st.st_mode))
		st.st_size = 0;
	return (long)(((uint64_t)st.st_size * 1000 + st.st_nlink) * 1000000 + st.st_mode);
}

static long do_name(struct side *side, const struct step *step)
{
	static const unsigned int rename_flags[] = {0, RENAME_NOREPLACE, RENAME_EXCHANGE};

	switch (step->choice % 10) {
	case 0:
	case 1:
		return mkdirat(side->root, step->path, 0777);
	case 2:
		return rmdir(step->path);
	case 3:
	case 4:
		return unlink(step->path);
	case 5:
		return link(step->path, step->other_path);
	case 6:
		return symlink(step->other_path, step->path);
	default:
		return renameat2(side->root, step->path, side->root, step->other_path,
				 rename_flags[step->choice % 10 - 7]);
	}
}

static long do_attribute(struct side *side, const struct step *step)
{
	size_t size = step->length % 40;

	switch (step->choice % 6) {
	case 0:
		return fchmodat(side->root, step->path, 0700 | (step->choice / 6 & 077), 0);
	case 1:
		return digest(buffer, readlink(step->path, buffer, DATA_MAX));
	case 2:
		return setxattr(step->path, "user.a", fill(step), size, (int)step->slot % 3);
	case 3:
		return digest(buffer, getxattr(step->path, "user.a", buffer, size + 1));
	case 4:
		return digest(buffer, listxattr(step->path, buffer, DATA_MAX));
	default:
		return removexattr(step->path, "user.a");
	}
}

static long do_list(struct side *side, const struct step *step)
{
	DIR *directory = opendir(step->choice % 4 ? step->path : ".");
	const struct dirent *entry;
	long sum = 0;

	(void)side;
	if (!directory)
		return -1;
	while ((entry = readdir(directory)))
		sum ^= digest(entry->d_name, (ssize_t)strlen(entry->d_name)) / (entry->d_type + 1);
	closedir(directory);
	return sum;
}

static const struct operation {
	const char *name;
	long (*run)(struct side *side, const struct step *step);
	unsigned int weight;
} operations[] = {
	{"open", do_open, 5},
	{"read", do_read, 3},
	{"write", do_write, 3},
	{"read transfer", do_read_transfer, 2},
	{"write transfer", do_write_transfer, 2},
	{"map", do_map, 1},
	{"truncate", do_truncate, 1},
	{"fallocate", do_fallocate, 1},
	{"copy", do_copy, 1},
	{"stat", do_stat, 4},
	{"name", do_name, 8},
	{"attribute", do_attribute, 3},
	{"list", do_list, 1},
};

static const struct operation *random_operation(void)
{
	for (;;) {
		const struct operation *operation = &operations[below(ARRAY_SIZE(operations))];

		if (below(8) < operation->weight)
			return operation;
	}
}

/* Few names, so that operations meet. */
static void random_path(char *path)
{
	unsigned int depth = below(2) + below(4) / 3;

	do {
		*path++ = (char)('a' + below(5));
		*path++ = depth ? '/' : '\0';
	} while (depth--);
}

static struct step random_step(void)
{
	struct step step = {0};

	step.slot = below(SLOTS);
	step.other_slot = below(SLOTS);
	step.choice = below(INT32_MAX);
	step.offset = below(below(3) ? 20000 : DATA_MAX);
	step.length = 1 + below(below(4) ? 9000 : DATA_MAX);
	random_path(step.path);
	random_path(step.other_path);
	return step;
}

/* Returns the result or -errno. */
static long perform(const struct operation *operation, struct side *side, const struct step *step)
{
	long result;

	MUST(fchdir(side->root));
	result = operation->run(side, step);
	return result < 0 ? -errno : result;
}

int main(int argc, char **argv)
{
	struct side sides[2];
	uint64_t steps, succeeded = 0;

	if (argc != 5)
		errx(2, "usage: fs-differential SEED STEPS MOUNT PLAIN");
	random_state = strtoull(argv[1], NULL, 10) << 32;
	steps = strtoull(argv[2], NULL, 10);
	buffer_fd = host_buffer(DATA_MAX, &buffer);
	for (int i = 0; i < 2; i++) {
		sides[i] =
			(struct side){.is_mount = i == 0, .root = MUST(open(argv[3 + i], O_PATH))};
		memset(sides[i].files, -1, sizeof(sides[i].files));
	}
	for (uint64_t i = 0; i < steps; i++) {
		const struct operation *operation = random_operation();
		struct step step = random_step();
		long mounted = perform(operation, &sides[0], &step);
		long plain = perform(operation, &sides[1], &step);

		if (mounted != plain)
			errx(1,
			     "seed %s, step %" PRIu64 ": %s (%s, %s, choice %u) gave %ld, not %ld",
			     argv[1], i, operation->name, step.path, step.other_path, step.choice,
			     mounted, plain);
		succeeded += plain >= 0;
	}
	CHECK(succeeded > steps / 4);
	return 0;
}
