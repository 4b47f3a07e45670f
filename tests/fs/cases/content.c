/* Cases in which every way to look at a file must show the same. */
#include "engine/base/identity.h"
#include "tests/fs/cases/cases.h"

#include <gdsfs/ioctl.h>
#include <poll.h>
#include <signal.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#define PAGE 4096

static char *map_sparse(const char *name, int *fd)
{
	*fd = create(name, O_RDWR);
	MUST(ftruncate(*fd, MIB));
	return map(*fd, MIB);
}

static void stores_are_data(void)
{
	int fd, copy = create("copy", O_WRONLY);
	char *bytes = map_sparse("file", &fd);

	CHECK(fd_status(fd).st_blocks == 0 && lseek(fd, 0, SEEK_DATA) < 0);
	bytes[64 * PAGE] = 'a';
	CHECK(fd_status(fd).st_blocks > 0);
	bytes[32 * PAGE] = 'b';
	CHECK(lseek(fd, 0, SEEK_DATA) >= 0 && lseek(fd, 0, SEEK_DATA) <= 32 * PAGE);
	bytes[0] = 'c';
	CHECK(copy_file_range(fd, &(off_t){0}, copy, NULL, 1, 0) == 1 && has_text("copy", "c"));
}

static void sendfile_from_appender(void)
{
	int appender = create("file", O_RDWR | O_APPEND), writer = MUST(open("file", O_WRONLY));
	int copy = create(BEHIND("copy"), O_RDWR);

	MUST(write(appender, "old", 3));
	CHECK(sendfile(copy, appender, &(off_t){0}, 100) == 3);
	MUST(write(writer, "new", 3));
	CHECK(sendfile(copy, appender, &(off_t){0}, 100) == 3 && fd_has_text(copy, "oldnew"));
}

/* With passthrough it may be refused, by the errno that tells a program to read instead. */
static void sendfile_from_later_appender(void)
{
	int writer = create("file", O_WRONLY), appender = MUST(open("file", O_RDWR | O_APPEND));
	const char *texts[] = {"old", "new"};

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		int copy = create(BEHIND(texts[i]), O_RDWR);

		MUST(pwrite(writer, texts[i], 3, 0));
		if (sendfile(copy, appender, &(off_t){0}, 100) < 0)
			CHECK(errno == EINVAL && fd_has_text(appender, texts[i]));
		else
			CHECK(fd_has_text(copy, texts[i]));
	}
}

static void reader_of_growing_file(void)
{
	int appender = create("file", O_RDWR | O_APPEND), reader = MUST(open("file", O_RDONLY));
	void *page = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, appender, 0);
	unsigned char is_cached;

	if (page == MAP_FAILED)
		skip("needs Linux 6.6");
	MUST(write(appender, "text", 4));
	CHECK(fd_has_text(reader, "text"));
	MUST(mincore(page, PAGE, &is_cached));
	CHECK(!(is_cached & 1));
}

static void look_at_file(int fd)
{
	for (;;) {
		status_of("file");
		lseek(fd, 0, SEEK_DATA);
		MUST(fchmod(fd, 0644));
		MUST(futimens(fd, NULL));
	}
}

/* A direct read pins the pages that it fills. */
static void looks_beside_read_into_mapping(void)
{
	static char expected[MIB];
	int fd, source = create("source", O_RDWR);
	char *bytes = map_sparse("file", &fd);
	pid_t looker = fork();

	MUST(looker);
	if (!looker)
		look_at_file(fd);
	for (int round = 1; round <= 200; round++) {
		memset(expected, round, MIB);
		CHECK(pwrite(source, expected, MIB, 0) == MIB);
		CHECK(pread(source, bytes, MIB, 0) == MIB);
		CHECK(memcmp(bytes, expected, MIB) == 0);
	}
	MUST(kill(looker, SIGKILL));
}

static _Noreturn void drop_pages(int fd)
{
	for (;;) {
		MUST(close(MUST(open("file", O_RDONLY))));
		MUST(munmap(map(fd, PAGE), PAGE));
		MUST(pwrite(fd, "x", 1, MIB));
		status_of("file");
	}
}

/* A read by the cache pins no page, so no drop can take its bytes. */
static void drops_beside_cached_read(void)
{
	static char expected[2][MIB];
	int fd, source = create(BEHIND("source"), O_WRONLY);
	char *bytes = map_sparse("file", &fd);

	memset(expected[0], 'a', MIB);
	memset(expected[1], 'b', MIB);
	CHECK(write(source, expected, sizeof(expected)) == sizeof(expected));
	source = MUST(open("source", O_RDONLY));
	if (!spawn())
		drop_pages(fd);
	for (size_t round = 0; round < 40; round++) {
		CHECK(pread(source, bytes, MIB, (off_t)(round % 2 * MIB)) == MIB);
		CHECK(memcmp(bytes, expected[round % 2], MIB) == 0);
	}
}

static void stores_and_times(void)
{
	const struct timespec times[] = {{.tv_sec = 1000}, {.tv_sec = 1000}};
	char *bytes;
	int fd;

	bytes = map_sparse("file", &fd);
	bytes[0] = 'a';
	MUST(futimens(fd, times));
	MUST(fchmod(fd, 04755));
	MUST(msync(bytes, MIB, MS_SYNC));
	CHECK(same_time(fd_status(fd).st_mtim, times[1]));

	MUST(close(fd));
	CHECK(same_time(status_of("file").st_mtim, times[1]));
	bytes[MIB - 1] = 'b';
	MUST(msync(bytes, MIB, MS_SYNC));
	CHECK(!same_time(status_of("file").st_mtim, times[1]));
	MUST(munmap(bytes, MIB));
	/* An ordinary user's daemon cannot write the pages back without clearing that bit. */
	CHECK((status_of(BEHIND("file")).st_mode & 07777) == (geteuid() == 0 ? 04755 : 0755));
}

/* Its last page is written back whole, with the zeros after the end that it was read with. */
static void store_beside_append_behind(void)
{
	int fd = create("file", O_RDWR), behind = MUST(open(BEHIND("file"), O_WRONLY | O_APPEND));
	char *bytes;

	MUST(write(fd, "one", 3));
	bytes = map(fd, PAGE);
	bytes[0] = 'O';
	MUST(write(behind, ", two", 5));
	CHECK(has_text("file", "One, two") && strcmp(bytes, "One, two") == 0);
	bytes[5] = 'T';
	MUST(ftruncate(behind, 6));
	MUST(msync(bytes, PAGE, MS_SYNC));
	CHECK(has_text(BEHIND("file"), "One, T"));
}

/* On a small tmpfs. Through the cache, the kernel copies a write into its pages before it asks. */
static void failed_writes_beside_mapping(void)
{
	static const char zeros[2 * PAGE];
	int fd, filler = create(BEHIND("filler"), O_WRONLY);
	char *bytes = map_sparse("file", &fd);

	MUST(pwrite(fd, "a", 1, 0));
	while (write(filler, zeros, PAGE) > 0)
		continue;
	CHECK(memcmp(bytes + PAGE, zeros, 2 * PAGE) == 0);
	FAILS(pwrite(fd, "failed", 6, 2 * PAGE), ENOSPC);
	CHECK(memcmp(bytes + PAGE, zeros, 2 * PAGE) == 0);
	bytes[0] = 'b';
	CHECK(pwrite(fd, "short", 5, PAGE - 2) == 2);
	CHECK(memcmp(bytes + PAGE - 2, "sh", 2) == 0 && memcmp(bytes + PAGE, zeros, PAGE) == 0);

	MUST(ftruncate(filler, 0));
	bytes[2 * PAGE - 1] = bytes[3 * PAGE - 1] = 'c';
	MUST(msync(bytes, MIB, MS_SYNC));
	bytes = map(MUST(open(BEHIND("file"), O_RDWR)), MIB);
	CHECK(bytes[0] == 'b' && memcmp(bytes + PAGE - 2, "sh", 2) == 0);
	for (size_t page = 1; page <= 2; page++)
		CHECK(memcmp(bytes + page * PAGE, zeros, PAGE - 1) == 0 &&
		      bytes[(page + 1) * PAGE - 1] == 'c');
}

static void check_tail_until(uint64_t end_ns)
{
	char tail[2 * PAGE];

	while (now_ns() < end_ns) {
		int fd = MUST(open("file", O_RDONLY));
		off_t size = fd_status(fd).st_size;
		int count = MUST(pread(fd, tail, sizeof(tail), size > PAGE ? size - PAGE : 0));

		CHECK(!memchr(tail, 0, (size_t)count));
		MUST(close(fd));
	}
}

static void tail_of_append_behind(void)
{
	uint64_t end_ns = now_ns() + 2 * NS_PER_S;
	int behind = create(BEHIND("file"), O_WRONLY | O_APPEND);
	pid_t readers[3];

	for (size_t i = 0; i < ARRAY_SIZE(readers); i++) {
		readers[i] = spawn();
		if (!readers[i]) {
			check_tail_until(end_ns);
			_exit(0);
		}
	}
	for (; now_ns() < end_ns; usleep(50))
		MUST(write(behind, "a line of the log\n", 18));
	for (size_t i = 0; i < ARRAY_SIZE(readers); i++)
		reap(readers[i]);
}

/* On faultfs, whose fsync leaves a mark. */
static void synchronous_write(void)
{
	int fd = create("cached", O_WRONLY);

	MUST(write(fd, "a", 1));
	FAILS(getxattr(BEHIND("cached"), "user.synced", NULL, 0), ENODATA);
	MUST(pwritev2(fd, &(struct iovec){"b", 1}, 1, 0, RWF_DSYNC));
	MUST(getxattr(BEHIND("cached"), "user.synced", NULL, 0));
}

static void notified_transfer(void)
{
	int fd = create("file", O_WRONLY), events = MUST(inotify_init());
	struct inotify_event event;
	char *bytes;
	int buffer = host_buffer(PAGE, &bytes);

	MUST(inotify_add_watch(events, "file", IN_MODIFY));
	CHECK(transfer(fd, true, buffer, 10, 0) == 10);
	MUST(fallocate(fd, FALLOC_FL_KEEP_SIZE, GDSFS_NOTIFY_OFFSET, 1));
	CHECK(poll(&(struct pollfd){.fd = events, .events = POLLIN}, 1, 5000) == 1);
	CHECK(read(events, &event, sizeof(event)) > 0 && event.mask == IN_MODIFY);
	CHECK(fd_status(fd).st_size == 10);
}

/* On serverfs. Large enough for O_DIRECT, whose descriptor is another. */
static void late_errors(void)
{
	const size_t sizes[] = {PAGE, 4 * MIB};
	char *bytes, arguments[64];
	int buffer = host_buffer(4 * MIB, &bytes), fd = create("late", O_WRONLY);

	MUST(write(fd, "text", 4));
	FAILS(close(fd), EDQUOT);
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		int length = snprintf(arguments, sizeof(arguments), "fd=%d,length=%zu", buffer,
				      sizes[i]);

		FAILS(transfer(MUST(open("late", O_WRONLY)), true, buffer, sizes[i], 0), EDQUOT);
		FAILS(setxattr("late", "user.gdsfs.write", arguments, (size_t)length, 0), EDQUOT);
	}
}

/* It needs no page to be accepted, and none to refuse a range beyond its size. */
static void gigantic_pages(void)
{
	int buffer = memfd_create("buffer", MFD_ALLOW_SEALING | MFD_HUGETLB | 30U << 26);
	int fd;

	if (buffer < 0)
		skip("this machine has no pages of 1 GiB");
	MUST(fcntl(buffer, F_ADD_SEALS, F_SEAL_SHRINK));
	put("file", "text");
	fd = MUST(open("file", O_RDONLY));
	CHECK(transfer(fd, false, buffer, 0, 0) == 0);
	FAILS(transfer(fd, false, buffer, 4, 0), EFAULT);
}

const struct fs_case content_cases[] = {
	{"stores-are-data", stores_are_data},
	{"looks-beside-read-into-mapping", looks_beside_read_into_mapping},
	{"sendfile-from-appender", sendfile_from_appender},
	{"sendfile-from-later-appender", sendfile_from_later_appender},
	{"reader-of-growing-file", reader_of_growing_file},
	{"drops-beside-cached-read", drops_beside_cached_read},
	{"stores-and-times", stores_and_times},
	{"store-beside-append-behind", store_beside_append_behind},
	{"failed-writes-beside-mapping", failed_writes_beside_mapping},
	{"tail-of-append-behind", tail_of_append_behind},
	{"synchronous-write", synchronous_write},
	{"notified-transfer", notified_transfer},
	{"late-errors", late_errors},
	{"gigantic-pages", gigantic_pages},
	{0},
};
