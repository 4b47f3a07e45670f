/*
 * Cases of files that grow. Where a reader that opened first follows the end, an append must
 * fall between two steps of one read, and few kernels put a reader off the CPU there. So a slow
 * timer interrupt holds the reader up wherever it is, and the writer appends just then.
 */
#include "engine/base/identity.h"
#include "tests/fs/cases/cases.h"

#include <inttypes.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/timerfd.h>

#define LINE 50
#define LINES_IN_FILE 4
#define DURATION_NS (2 * NS_PER_S)
/* Long enough for the reader to have the last page cached again. */
#define TIMER_DELAY_NS (500 * NS_PER_US)
/* Of epoll instances, and of the timer's descriptors in each. The interrupt visits every pair. */
#define WATCHERS 128
#define STAMPED_LINES UINT64_C(3000)
#define STAMPERS 2
#define HOGS 3

enum way {
	BY_APPENDER,
	BY_NEW_APPENDERS,
	BY_PWRITE,
	BY_TRANSFER
};

/* In shared memory. */
struct progress {
	_Atomic uint64_t size, wrong_reads;
	_Atomic uint64_t interrupt_ns; /* set by the reader, and cleared after the append */
};

struct growth {
	enum way way;
	bool by_sendfile;
	int timer, cpus[2];
	struct progress *progress;
};

static int make_slow_timer(void)
{
	int timer = MUST(timerfd_create(CLOCK_MONOTONIC, 0)), copies[WATCHERS];

	for (int i = 0; i < WATCHERS; i++)
		copies[i] = MUST(dup(timer));
	for (int i = 0; i < WATCHERS; i++) {
		int watcher = MUST(epoll_create1(0));

		for (int j = 0; j < WATCHERS; j++)
			MUST(epoll_ctl(watcher, EPOLL_CTL_ADD, copies[j],
				       &(struct epoll_event){.events = EPOLLIN}));
	}
	return timer;
}

static void choose_cpus(int cpus[2])
{
	cpu_set_t allowed;
	int count = 0;

	MUST(sched_getaffinity(0, sizeof(allowed), &allowed));
	for (int cpu = 0; cpu < CPU_SETSIZE && count < 2; cpu++)
		if (CPU_ISSET(cpu, &allowed))
			cpus[count++] = cpu;
	if (count < 2)
		skip("needs two CPUs");
}

static void move_to(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	MUST(sched_setaffinity(0, sizeof(set), &set));
}

/* The interrupt comes on the CPU that sets the timer. */
static void set_timer(const struct growth *growth)
{
	uint64_t due_ns = now_ns() + TIMER_DELAY_NS;

	MUST(timerfd_settime(growth->timer, TFD_TIMER_ABSTIME,
			     &(struct itimerspec){.it_value = timespec_of_ns(due_ns)}, NULL));
	growth->progress->interrupt_ns = due_ns;
}

static _Noreturn void follow(const struct growth *growth, int fd)
{
	struct progress *progress = growth->progress;
	char bytes[LINES_IN_FILE * LINE];
	int ends[2];

	MUST(pipe(ends));
	move_to(growth->cpus[1]);
	while (progress->size < sizeof(bytes)) {
		ssize_t count;

		if (growth->by_sendfile) {
			CHECK(sendfile(ends[1], fd, &(off_t){0}, sizeof(bytes)) >= LINE);
			count = read(ends[0], bytes, sizeof(bytes));
		} else {
			count = pread(fd, bytes, sizeof(bytes), 0);
		}
		CHECK(count >= LINE);
		progress->wrong_reads += memchr(bytes, 0, (size_t)count) != NULL;
		if (!progress->interrupt_ns)
			set_timer(growth);
	}
	_exit(0);
}

static int open_writer(enum way way)
{
	return MUST(open("file", way == BY_PWRITE ? O_RDWR : O_WRONLY | O_APPEND));
}

static void add_lines(const struct growth *growth, int fd, int buffer, const char *line)
{
	struct progress *progress = growth->progress;
	enum way way = growth->way;

	while (progress->size < LINES_IN_FILE * LINE) {
		while (!progress->interrupt_ns || now_ns() < progress->interrupt_ns)
			continue;
		if (way == BY_NEW_APPENDERS)
			fd = open_writer(way);
		CHECK((way == BY_TRANSFER ? transfer(fd, true, buffer, LINE, progress->size)
					  : pwrite(fd, line, LINE, (off_t)progress->size)) == LINE);
		if (way == BY_NEW_APPENDERS)
			close_fd(&fd);
		progress->size += LINE;
		progress->interrupt_ns = 0;
	}
	close_fd(&fd);
}

/* The reader inherits its descriptor, and finds the first line cached: it sends no request. */
static void grow_file(const struct growth *growth, int buffer, const char *line)
{
	pid_t reader;
	int fd, writer;

	put(BEHIND("file"), line);
	fd = MUST(open("file", O_RDONLY));
	writer = growth->way == BY_NEW_APPENDERS ? -1 : open_writer(growth->way);
	CHECK(fd_has_text(fd, line));
	growth->progress->size = LINE;
	growth->progress->interrupt_ns = 0;
	reader = spawn();
	if (!reader)
		follow(growth, fd);
	add_lines(growth, writer, buffer, line);
	reap(reader);
	MUST(close(fd));
	MUST(unlink("file"));
}

static void follow_growth(enum way way, bool by_sendfile)
{
	struct growth growth = {.way = way, .by_sendfile = by_sendfile};
	uint64_t end_ns = now_ns() + DURATION_NS, appends = 0;
	char *line;
	int buffer = host_buffer(LINE + 1, &line);

	memset(line, 'x', LINE);
	choose_cpus(growth.cpus);
	move_to(growth.cpus[0]);
	growth.timer = make_slow_timer();
	growth.progress = mmap(NULL, sizeof(*growth.progress), PROT_READ | PROT_WRITE,
			       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	CHECK(growth.progress != MAP_FAILED);
	do {
		grow_file(&growth, buffer, line);
		appends += LINES_IN_FILE - 1;
	} while (now_ns() < end_ns);
	fprintf(stderr, "%" PRIu64 " reads had zeros, in %" PRIu64 " appends\n",
		(uint64_t)growth.progress->wrong_reads, appends);
	CHECK(!growth.progress->wrong_reads);
}

static void follow_appender(void)
{
	follow_growth(BY_APPENDER, false);
}

static void follow_new_appenders(void)
{
	follow_growth(BY_NEW_APPENDERS, false);
}

/* Beside such a writer a read spends its time on asking for the size, which sendfile does not. */
static void follow_pwrite(void)
{
	follow_growth(BY_PWRITE, true);
}

static void follow_transfers(void)
{
	follow_growth(BY_TRANSFER, false);
}

/* Without a descriptor it only takes the CPU. */
static pid_t spawn_busy(int cpu, int fd)
{
	pid_t child = spawn();
	char bytes[LINE];

	if (child)
		return child;
	move_to(cpu);
	for (;;)
		if (fd >= 0)
			MUST(pread(fd, bytes, sizeof(bytes), 0));
}

static struct timespec cpu_time_of(pid_t process)
{
	struct timespec time;
	clockid_t clock;

	CHECK(clock_getcpuclockid(process, &clock) == 0);
	MUST(clock_gettime(clock, &time));
	return time;
}

/* The reader may have lost the CPU with the last page in hand, and gets none for seconds. */
static void follow_starved(void)
{
	struct timespec before;
	int cpus[2], fd;
	pid_t reader;

	choose_cpus(cpus);
	move_to(cpus[0]);
	put(BEHIND("file"), "line");
	fd = MUST(open("file", O_RDONLY));
	CHECK(fd_has_text(fd, "line"));
	reader = spawn_busy(cpus[1], fd);
	for (int i = 0; i < HOGS; i++)
		spawn_busy(cpus[1], -1);
	fd = MUST(open("file", O_WRONLY | O_APPEND));
	MUST(sched_setscheduler(reader, SCHED_IDLE, &(struct sched_param){0}));
	usleep(200000);
	before = cpu_time_of(reader);
	CHECK(write(fd, "more", 4) == 4);
	CHECK(!same_time(cpu_time_of(reader), before));
}

/* Stores a count to one byte of the newest line, and has that written back at once. */
static _Noreturn void stamp_lines(struct progress *progress, unsigned char *stamps, int column)
{
	int fd = MUST(open("file", O_RDWR));
	unsigned char *bytes =
		mmap(NULL, STAMPED_LINES * LINE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	CHECK(bytes != MAP_FAILED);
	for (uint64_t size; (size = progress->size) < STAMPED_LINES * LINE;) {
		uint64_t at = size - LINE + (uint64_t)column;

		bytes[at] = ++stamps[at];
		MUST(sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE));
	}
	MUST(fsync(fd));
	_exit(0);
}

static void append_beside_stores(void)
{
	struct {
		struct progress progress;
		unsigned char expected[STAMPED_LINES * LINE];
	} *shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS,
			 -1, 0);
	static unsigned char found[STAMPED_LINES * LINE];
	int fd = MUST(open("file", O_WRONLY | O_APPEND | O_CREAT, 0600));
	pid_t stampers[STAMPERS];

	CHECK(shared != MAP_FAILED);
	memset(shared->expected, 'x', sizeof(shared->expected));
	for (uint64_t size = 0; size < sizeof(found); size += LINE) {
		CHECK(write(fd, shared->expected + size, LINE) == LINE);
		shared->progress.size = size + LINE;
		for (int i = 0; !size && i < STAMPERS; i++)
			if (!(stampers[i] = spawn()))
				stamp_lines(&shared->progress, shared->expected, i);
	}
	for (int i = 0; i < STAMPERS; i++)
		reap(stampers[i]);
	CHECK(pread(MUST(open(BEHIND("file"), O_RDONLY)), found, sizeof(found), 0) ==
	      sizeof(found));
	for (size_t at = 0; at < sizeof(found); at++)
		if (found[at] != shared->expected[at])
			fprintf(stderr, "byte %zu of line %zu is %d, not %d\n", at % LINE,
				at / LINE, found[at], shared->expected[at]);
	CHECK(memcmp(found, shared->expected, sizeof(found)) == 0);
	MUST(unlink("file"));
}

const struct fs_case growth_cases[] = {
	{"append-beside-stores", append_beside_stores},
	{"follow-appender", follow_appender},
	{"follow-new-appenders", follow_new_appenders},
	{"follow-pwrite", follow_pwrite},
	{"follow-starved", follow_starved},
	{"follow-transfers", follow_transfers},
	{0},
};
