/* Cases on serverfs, whose own directory is the other view: storage that stops answering. */
#include "tests/fs/cases/cases.h"

#include <signal.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <sys/xattr.h>

#define SIZE (4 * MIB)
#define CROWD 150

static void make_file(const char *name)
{
	int fd = create(BEHIND(name), O_WRONLY);

	MUST(fchmod(fd, 0666));
	MUST(ftruncate(fd, SIZE));
	MUST(close(fd));
}

static void do_nothing(int number)
{
	(void)number;
}

/* The child opens the file and stops, and does the rest when it is continued. */
static pid_t prepare(const char *name, int flags, void (*use)(int fd, const char *name))
{
	pid_t child = spawn();
	int status;

	if (!child) {
		int fd = MUST(open(name, flags));

		signal(SIGUSR1, do_nothing);
		raise(SIGSTOP);
		use(fd, name);
		_exit(0);
	}
	CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
	return child;
}

/* The suite's time limit judges. */
static void end_by(pid_t child, int number)
{
	int status;

	CHECK(waitpid(child, &status, WNOHANG) == 0);
	kill(child, number);
	CHECK(waitpid(child, &status, 0) == child && WTERMSIG(status) == number);
}

static void use_open(int fd, const char *name)
{
	(void)fd;
	MUST(open(name, O_RDONLY));
}

static void use_read(int fd, const char *name)
{
	static _Alignas(4096) char bytes[SIZE];

	(void)name;
	MUST(read(fd, bytes, sizeof(bytes)));
}

static void use_write(int fd, const char *name)
{
	(void)name;
	MUST(write(fd, "old", 3));
}

static void use_truncate(int fd, const char *name)
{
	(void)name;
	MUST(ftruncate(fd, 1));
}

static void use_close(int fd, const char *name)
{
	(void)name;
	MUST(close(fd));
}

static void use_mapping(int fd, const char *name)
{
	(void)name;
	CHECK(*(volatile char *)map(fd, SIZE) == 0);
}

static void use_transfer(int fd, const char *name)
{
	char *bytes;

	(void)name;
	transfer(fd, (fcntl(fd, F_GETFL) & O_ACCMODE) == O_WRONLY, host_buffer(SIZE, &bytes), SIZE,
		 0);
}

/* Each has had a harmless signal before, so the kernel does not report the fatal one. */
static void killable(void)
{
	static const struct {
		int flags;
		void (*use)(int fd, const char *name);
	} uses[] = {{O_RDONLY, use_open},    {O_RDONLY, use_read},  {O_RDONLY | O_DIRECT, use_read},
		    {O_RDWR, use_read},	     {O_WRONLY, use_write}, {O_WRONLY, use_truncate},
		    {O_WRONLY, use_close},   {O_RDWR, use_mapping}, {O_RDONLY, use_transfer},
		    {O_WRONLY, use_transfer}};
	pid_t children[ARRAY_SIZE(uses)];

	for (size_t i = 0; i < ARRAY_SIZE(uses); i++) {
		char name[16];

		snprintf(name, sizeof(name), "stuck-%zu", i);
		make_file(name);
		children[i] = prepare(name, uses[i].flags, uses[i].use);
	}
	put(BEHIND("STUCK"), "");
	for (size_t i = 0; i < ARRAY_SIZE(uses); i++)
		kill(children[i], SIGCONT);
	usleep(300000);
	for (size_t i = 0; i < ARRAY_SIZE(uses); i++)
		kill(children[i], SIGUSR1);
	sleep(1);
	for (size_t i = 0; i < ARRAY_SIZE(uses); i++) {
		fprintf(stderr, "use %zu\n", i);
		end_by(children[i], SIGKILL);
	}
	MUST(unlink(BEHIND("STUCK")));
}

static void use_late_write(int fd, const char *name)
{
	(void)name;
	MUST(write(fd, "new", 3));
}

static void write_after_killed(int flags, void (*use_first)(int fd, const char *name))
{
	pid_t first, second;

	make_file("stuck");
	first = prepare("stuck", flags, use_first);
	second = prepare("stuck", flags, use_late_write);
	put(BEHIND("STUCK"), "");
	kill(first, SIGCONT);
	usleep(300000);
	kill(first, SIGTERM);
	kill(second, SIGCONT);
	sleep(2);
	MUST(unlink(BEHIND("STUCK")));
	reap(second);
	usleep(100000);
}

static void killed_write_lands_first(void)
{
	write_after_killed(O_WRONLY, use_write);
	CHECK(has_text(BEHIND("stuck"), "new"));
}

static void use_write_in_parts(int fd, const char *name)
{
	static char bytes[SIZE];

	(void)name;
	MUST(move_asynchronously(fd, true, bytes, SIZE, 0, 0));
}

static void killed_append_lands_first(void)
{
	char end[3];
	int fd;

	write_after_killed(O_WRONLY | O_APPEND, use_write_in_parts);
	fd = MUST(open(BEHIND("stuck"), O_RDONLY));
	CHECK(pread(fd, end, 3, fd_status(fd).st_size - 3) == 3 && memcmp(end, "new", 3) == 0);
}

/* The suite has limited the daemon to fewer threads than there are readers. */
static void crowd(void)
{
	pid_t readers[CROWD], mover;
	char *bytes;
	int buffer = host_buffer(SIZE, &bytes), fd;

	make_file("stuck");
	make_file("healthy");
	for (size_t i = 0; i < CROWD; i++)
		readers[i] = prepare("stuck", O_RDWR, use_read);
	mover = prepare("stuck", O_RDONLY, use_transfer);
	put(BEHIND("STUCK"), "");
	for (size_t i = 0; i < CROWD; i++)
		kill(readers[i], SIGCONT);
	kill(mover, SIGCONT);
	usleep(300000);

	/* The first transfer, so its worker has to start. */
	fd = MUST(open("healthy", O_RDWR));
	CHECK(transfer(fd, true, buffer, SIZE, 0) == SIZE &&
	      transfer(fd, false, buffer, SIZE, 0) == SIZE);
	CHECK(*map(fd, SIZE) == 0);
	MUST(close(MUST(open(".gdsfs/stats", O_RDONLY))));

	MUST(unlink(BEHIND("STUCK")));
	for (size_t i = 0; i < CROWD; i++)
		reap(readers[i]);
	reap(mover);
}

const struct fs_case stuck_cases[] = {
	{"killable", killable},
	{"killed-write-lands-first", killed_write_lands_first},
	{"killed-append-lands-first", killed_append_lands_first},
	{"crowd", crowd},
	{0},
};
