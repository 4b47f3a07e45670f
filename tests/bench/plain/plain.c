/* Reads files by read and mmap as any program would, checks every byte, and prints the time. */
#include "engine/base/util.h"
#include "tests/bench/pattern.h"

#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define BUFFER_SIZE MIB

struct totals {
	uint64_t files, bytes;
};

static uint64_t buffer[BUFFER_SIZE / 8];

static int open_file(int directory, const char *name, uint64_t *size)
{
	int fd = openat(directory, name, O_RDONLY);
	struct stat st;

	if (fd < 0 || fstat(fd, &st) < 0)
		err(1, "%s", name);
	*size = (uint64_t)st.st_size;
	return fd;
}

/* A file named by the number N holds the Nth piece of the pattern. */
static void read_file(int directory, const char *name, struct totals *totals)
{
	uint64_t size, done = 0;
	int fd = open_file(directory, name, &size);
	uint64_t start = strtoull(name, NULL, 10) * size;

	for (ssize_t count; (count = read(fd, buffer, sizeof(buffer))); done += (uint64_t)count) {
		if (count < 0)
			err(1, "%s", name);
		if (!pattern_matches(buffer, (uint64_t)count, start + done))
			errx(1, "%s: wrong bytes after %" PRIu64, name, done);
	}
	if (done != size || close(fd) < 0)
		errx(1, "%s: read %" PRIu64 " of %" PRIu64 " bytes", name, done, size);
	totals->files++;
	totals->bytes += size;
}

static void map_file(const char *path, struct totals *totals)
{
	int fd = open_file(AT_FDCWD, path, &totals->bytes);
	void *bytes = mmap(NULL, totals->bytes, PROT_READ, MAP_SHARED, fd, 0);

	if (bytes == MAP_FAILED)
		err(1, "%s", path);
	if (!pattern_matches(bytes, totals->bytes, 0))
		errx(1, "%s: wrong bytes", path);
	munmap(bytes, totals->bytes);
	close(fd);
	totals->files = 1;
}

static void walk(int parent, const char *name, struct totals *totals)
{
	DIR *directory = fdopendir(openat(parent, name, O_RDONLY | O_DIRECTORY));
	const struct dirent *entry;

	if (!directory)
		err(1, "%s", name);
	while ((entry = readdir(directory))) {
		if (entry->d_name[0] == '.')
			continue;
		if (entry->d_type == DT_DIR)
			walk(dirfd(directory), entry->d_name, totals);
		else
			read_file(dirfd(directory), entry->d_name, totals);
	}
	closedir(directory);
}

int main(int argc, char **argv)
{
	const char *how = argc == 3 ? argv[1] : "";
	struct totals totals = {0};
	uint64_t start;

	memset(buffer, 1, sizeof(buffer));
	start = now_ns();
	if (strcmp(how, "read") == 0)
		read_file(AT_FDCWD, argv[2], &totals);
	else if (strcmp(how, "mmap") == 0)
		map_file(argv[2], &totals);
	else if (strcmp(how, "walk") == 0)
		walk(AT_FDCWD, argv[2], &totals);
	else
		errx(2, "usage: plain read|mmap FILE, or plain walk FOLDER");
	printf("{\"seconds\": %.9f, \"files\": %" PRIu64 ", \"bytes\": %" PRIu64 "}\n",
	       (double)(now_ns() - start) / NS_PER_S, totals.files, totals.bytes);
	return 0;
}
