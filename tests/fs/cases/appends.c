/* Cases of appends that FUSE does not hand to the daemon whole, or as what they are. */
#include "tests/fs/cases/cases.h"

#include <sys/uio.h>

#ifndef RWF_NOAPPEND
#define RWF_NOAPPEND 0x20
#endif

#define LARGE_APPEND (8 * MIB)
#define LARGE_APPENDS 12
#define REQUEST_SIZE (512 * KIB)
#define LINE 8
#define LINES 2000

/* Resized behind the mount by whole requests, the file ends just where a later part begins. */
static void append_large(int flags)
{
	static _Alignas(4096) uint32_t words[LARGE_APPEND / 4], found[LARGE_APPEND / 4];
	static const int changes[] = {0, 0, 1, 20, -1, 2};
	int fd = open("file", O_WRONLY | O_APPEND | O_CREAT | flags, 0600), behind;
	off_t end = 0;

	if (fd < 0 && errno == EINVAL)
		skip("needs O_DIRECT");
	behind = MUST(open(BEHIND("file"), O_RDWR));
	for (uint32_t i = 0; i < ARRAY_SIZE(words); i++)
		words[i] = i;
	for (size_t i = 0; i < LARGE_APPENDS; i++, end += LARGE_APPEND) {
		end += changes[i % ARRAY_SIZE(changes)] * (off_t)REQUEST_SIZE;
		MUST(ftruncate(behind, end));
		CHECK(move_asynchronously(fd, true, words, LARGE_APPEND, 0, 0) == LARGE_APPEND);
		CHECK(pread(behind, found, sizeof(found), end) == sizeof(found));
		CHECK(memcmp(found, words, sizeof(found)) == 0);
	}
	MUST(ftruncate(behind, 0));
	CHECK(write(fd, words, sizeof(words)) == sizeof(words));
	CHECK(pread(behind, found, sizeof(found), 0) == sizeof(found));
	CHECK(memcmp(found, words, sizeof(found)) == 0);
}

static void append_large_buffered(void)
{
	append_large(0);
}

static void append_large_direct(void)
{
	append_large(O_DIRECT);
}

static ssize_t write_text(int fd, const char *text, off_t offset, int flags)
{
	return pwritev2(fd, &(struct iovec){(char *)text, strlen(text)}, 1, offset, flags);
}

enum way {
	BY_MODE,
	BY_FLAG,
	BY_ASYNCHRONOUS_FLAG,
	BY_TRANSFER,
	BY_SECOND_TRANSFER,
	WAY_COUNT
};

static _Noreturn void append_lines(enum way way)
{
	bool by_flag = way == BY_FLAG || way == BY_ASYNCHRONOUS_FLAG;
	int fd = MUST(open("file", O_WRONLY | (by_flag ? 0 : O_APPEND)));
	char *line;
	int buffer = host_buffer(LINE + 1, &line);

	for (unsigned short i = 0; i < LINES; i++) {
		snprintf(line, LINE + 1, "%c%6hu\n", 'a' + way, i);
		if (way == BY_FLAG)
			CHECK(TEMP_FAILURE_RETRY(write_text(fd, line, 0, RWF_APPEND)) == LINE);
		else if (by_flag)
			CHECK(TEMP_FAILURE_RETRY(move_asynchronously(fd, true, line, LINE, 0,
								     RWF_APPEND)) == LINE);
		else if (way == BY_MODE)
			CHECK(write(fd, line, LINE) == LINE);
		else
			CHECK(transfer(fd, true, buffer, LINE, 0) == LINE);
	}
	_exit(0);
}

/* RWF_APPEND reaches the daemon as a write at the size that the kernel knows. */
static void appends_of_all_kinds(void)
{
	static char lines[WAY_COUNT * LINES][LINE];
	int behind = create(BEHIND("file"), O_RDONLY), counts[WAY_COUNT] = {0};
	pid_t writers[WAY_COUNT];

	for (enum way way = 0; way < WAY_COUNT; way++)
		if (!(writers[way] = spawn()))
			append_lines(way);
	for (enum way way = 0; way < WAY_COUNT; way++)
		reap(writers[way]);
	fprintf(stderr, "%zu of %zu lines\n", (size_t)fd_status(behind).st_size / LINE,
		ARRAY_SIZE(lines));
	CHECK(fd_status(behind).st_size == sizeof(lines));
	CHECK(read(behind, lines, sizeof(lines)) == sizeof(lines));
	for (size_t i = 0; i < ARRAY_SIZE(lines); i++) {
		unsigned int way = (unsigned int)(lines[i][0] - 'a');

		CHECK(way < WAY_COUNT && strtol(lines[i] + 1, NULL, 10) == counts[way]++);
	}
}

/* No write is refused for lying in what an earlier append has added. */
static void patch_beside_transfers(void)
{
	int fd = create("file", O_RDWR), appender = MUST(open("file", O_WRONLY | O_APPEND));
	char *line;
	int buffer = host_buffer(LINE, &line);
	pid_t other = spawn();

	if (!other)
		append_lines(BY_TRANSFER);
	for (int i = 0; i < LINES; i++) {
		off_t own = fd_status(fd).st_size;
		char first;

		CHECK(transfer(appender, true, buffer, LINE, 0) == LINE);
		while (pread(fd, &first, 1, own) == 1 && first != line[0])
			own += LINE;
		CHECK(write_text(fd, "patched\n", own, 0) == LINE);
	}
	reap(other);
	CHECK(fd_status(fd).st_size == 2 * LINES * LINE);
}

/* The kernel still has the old size cached when the file is opened. */
static void flag_after_change_behind(void)
{
	const char *const texts[][2] = {{"longer", "longer+"}, {"cut", "cut+"}, {"", "+"}};

	put("file", "old");
	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		int fd;

		status_of("file");
		put(BEHIND("file"), texts[i][0]);
		fd = MUST(open("file", O_WRONLY));
		CHECK(write_text(fd, "+", 0, RWF_APPEND) == 1);
		CHECK(has_text(BEHIND("file"), texts[i][1]));
		MUST(close(fd));
	}
}

static void no_append_is_refused(void)
{
	int fd;

	put("file", "old");
	fd = MUST(open("file", O_WRONLY | O_APPEND));
	FAILS(write_text(fd, "x", 0, RWF_NOAPPEND), EOPNOTSUPP);
	CHECK(write(fd, "new", 3) == 3);
	FAILS(write_text(fd, "x", 5, RWF_NOAPPEND), EOPNOTSUPP);
	CHECK(has_text("file", "oldnew"));
	MUST(ftruncate(fd, 1));
	CHECK(write(fd, "k", 1) == 1 && has_text("file", "ok"));
}

/* The kernel does not wait for an asynchronous write within the file, nor take a size from it. */
static void append_after_overwrite_and_cut(void)
{
	static char bytes[REQUEST_SIZE];
	int fd = create("file", O_WRONLY), appender = MUST(open("file", O_WRONLY | O_APPEND));

	if (!spawn())
		for (;;)
			CHECK(move_asynchronously(fd, true, bytes, sizeof(bytes), 0, 0) ==
			      sizeof(bytes));
	for (int i = 0; i < LINES / 4; i++) {
		MUST(ftruncate(fd, 0));
		CHECK(write(appender, bytes, LINE) == LINE);
		MUST(ftruncate(fd, sizeof(bytes)));
	}
}

/* Only its first parts fit, so the kernel never gets the size that they have reached. */
static void append_after_failed_parts(void)
{
	static char bytes[LARGE_APPEND];
	int fd = create("file", O_WRONLY | O_APPEND);
	off_t size;

	CHECK(move_asynchronously(fd, true, bytes, sizeof(bytes), 0, 0) < (ssize_t)sizeof(bytes));
	size = status_of(BEHIND("file")).st_size;
	MUST(unlink(BEHIND("../ballast")));
	CHECK(write(fd, bytes, LINE) == LINE && status_of(BEHIND("file")).st_size == size + LINE);
}

static _Noreturn void append_and_reopen(void)
{
	char *bytes;
	int buffer = host_buffer(LINE, &bytes);

	for (int i = 0; i < LINES / 4; i++) {
		int fd = MUST(open("file", O_WRONLY | O_APPEND | O_CREAT, 0600));

		if (i % 2)
			CHECK(transfer(fd, true, buffer, LINE, 0) == LINE);
		for (int j = 0; j <= i % 3; j++)
			CHECK(write(fd, "line\n", 5) == 5);
		MUST(close(fd));
	}
	_exit(0);
}

/* Each of these gives the kernel another size, or makes the one that it has wrong. */
static _Noreturn void disturb(int directory)
{
	for (unsigned int i = 0;; i++) {
		int fd = MUST(openat(directory, "file", O_RDWR | O_CREAT, 0600));
		char byte;

		if (i % 3 == 0)
			MUST(ftruncate(fd, i % 7));
		else if (i % 3 == 1)
			CHECK(TEMP_FAILURE_RETRY(write_text(fd, "other\n", 0, RWF_APPEND)) == 6);
		else
			MUST(pread(fd, &byte, 1, fd_status(fd).st_size));
		MUST(close(fd));
	}
}

/* None may be taken for a write with RWF_NOAPPEND. */
static void appends_beside_resizes(void)
{
	pid_t appenders[2];

	if (!spawn())
		disturb(AT_FDCWD);
	if (!spawn())
		disturb(MUST(open(BEHIND("."), O_PATH)));
	for (size_t i = 0; i < ARRAY_SIZE(appenders); i++)
		if (!(appenders[i] = spawn()))
			append_and_reopen();
	for (size_t i = 0; i < ARRAY_SIZE(appenders); i++)
		reap(appenders[i]);
}

const struct fs_case append_cases[] = {
	{"append-large-buffered", append_large_buffered},
	{"append-large-direct", append_large_direct},
	{"appends-of-all-kinds", appends_of_all_kinds},
	{"patch-beside-transfers", patch_beside_transfers},
	{"flag-after-change-behind", flag_after_change_behind},
	{"no-append-is-refused", no_append_is_refused},
	{"append-after-overwrite-and-cut", append_after_overwrite_and_cut},
	{"append-after-failed-parts", append_after_failed_parts},
	{"appends-beside-resizes", appends_beside_resizes},
	{0},
};
