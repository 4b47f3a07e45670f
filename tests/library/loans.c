/* Lending: what a loan allows, who gets none, and that the library reads rightly by one. */
#include "tests/library/library.h"

#include "engine/base/fd.h"
#include "engine/base/message.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

#define HINTS_SIZE (GDSFS_HINT_COUNT * sizeof(struct gdsfs_hint))

static int ask(int fd, unsigned int command, void *request)
{
	return ioctl(fd, command, request) < 0 ? errno : 0;
}

static void make_pair(int type, int pair[2])
{
	expect_success(socketpair(AF_UNIX, type, 0, pair));
	scratch_fd(pair[0]);
	scratch_fd(pair[1]);
}

/* Returns 0 or the errno. The descriptors last until the end of the case. */
static int borrow(int fd, unsigned int command, void *request, struct received_fds *lent)
{
	int pair[2], error;
	char byte;

	make_pair(SOCK_SEQPACKET, pair);
	*(struct gdsfs_socket *)request = (struct gdsfs_socket){.fd = pair[1]};
	error = ask(fd, command, request);
	expect_equal(message_receive(pair[0], &byte, 1, lent, MSG_DONTWAIT), error ? -EAGAIN : 1);
	for (unsigned int i = 0; i < lent->count; i++)
		scratch_fd(lent->fds[i]);
	return error;
}

static int borrow_file(int fd, uint32_t kind, struct received_fds *lent)
{
	return borrow(fd, GDSFS_IOC_LEND, &(struct gdsfs_lend){.kind = kind}, lent);
}

/* Counts this process's descriptors of the backing file behind `fd`, and gives the last. */
static int find_loans(int fd, int *loan)
{
	struct stat wanted, found;
	int count = 0;

	expect_success(fstat(fd, &wanted));
	for (int other = 0; other < 256; other++) {
		if (fstat(other, &found) == 0 && found.st_ino == wanted.st_ino &&
		    found.st_dev != wanted.st_dev && S_ISREG(found.st_mode)) {
			*loan = other;
			count++;
		}
	}
	return count;
}

/* The suite has made "data", of LARGE bytes, and given it to this user. Returns a loan, or -1. */
static int read_the_suites_file(void)
{
	struct gdsfs_context *context = open_context(NULL);
	struct gdsfs_file *directory = open_path(context, mount_path(), O_RDONLY), *file;
	int fd = scratch_fd(openat(mount_root(), "data", O_RDONLY)), loan = -1;
	char *expected = scratch_memory(LARGE), *actual = scratch_memory(LARGE);
	struct gdsfs_io ios[4];

	expect_equal(pread(fd, expected, LARGE, 0), LARGE);
	for (size_t i = 0; i < ARRAY_SIZE(ios); i++)
		ios[i] = (struct gdsfs_io){directory, "data", actual + i * MIB, MIB,
					   .offset = i * MIB};
	expect_error(gdsfs_read_batch(context, ios, ARRAY_SIZE(ios), NULL, 0, NULL), LARGE);
	expect_same_bytes(actual, expected, LARGE);
	memset(actual, 0, LARGE);
	file = open_path(context, fd_path(fd).text, O_RDONLY);
	expect_error(gdsfs_read(file, actual, LARGE, 0, NULL, 0, NULL), LARGE);
	expect_same_bytes(actual, expected, LARGE);
	find_loans(fd, &loan);
	return loan;
}

static void expect_unchangeable(int loan)
{
	struct statfs filesystem;

	expect_error(fd_reopen(loan, O_WRONLY), -EROFS);
	expect_error(fchmod(loan, 0777) ? errno : 0, EROFS);
	expect_error(futimens(loan, NULL) ? errno : 0, EROFS);
	expect_error(fsetxattr(loan, "user.note", "x", 1, 0) ? errno : 0, EROFS);
	expect(linkat(AT_FDCWD, fd_path(loan).text, AT_FDCWD, "link", AT_SYMLINK_FOLLOW) < 0);
	expect(mmap(NULL, 1, PROT_WRITE, MAP_SHARED, loan, 0) == MAP_FAILED);
	expect_success(fstatfs(loan, &filesystem));
	expect_equal(filesystem.f_flags & 0xf, 0xf); /* ro, nosuid, nodev, noexec */
}

CASE(the_library_gets_a_loan_that_can_change_nothing, ON_HOST | BY_NAME)
{
	int loan = read_the_suites_file();

	expect(loan >= 0);
	expect_unchangeable(loan);
}

CASE(the_library_gets_a_loan, ON_HOST | BY_NAME)
{
	expect(read_the_suites_file() >= 0);
}

/* One that is not dumpable is as closed to its user's daemon as Yama makes any. */
CASE(a_process_that_cannot_be_traced_gets_a_loan, ON_HOST | BY_NAME)
{
	struct received_fds lent;

	expect_success(prctl(PR_SET_DUMPABLE, 0));
	expect_error(borrow_file(scratch_fd(openat(mount_root(), "data", O_RDONLY)),
				 GDSFS_LOAN_READ, &lent),
		     ESRCH);
	expect(read_the_suites_file() >= 0);
	expect_success(prctl(PR_SET_DUMPABLE, 1));
}

CASE(the_library_reads_without_a_loan, ON_HOST | BY_NAME)
{
	struct received_fds lent;

	expect_equal(read_the_suites_file(), -1);
	expect_error(borrow_file(scratch_fd(openat(mount_root(), "data", O_RDONLY)),
				 GDSFS_LOAN_READ, &lent),
		     EOPNOTSUPP);
}

CASE(no_loan_is_writable, ON_HOST | BY_NAME)
{
	struct received_fds lent;

	expect_error(borrow_file(scratch_fd(openat(mount_root(), "data", O_RDWR)), GDSFS_LOAN_WRITE,
				 &lent),
		     EOPNOTSUPP);
}

CASE(a_loan_needs_a_readable_file_that_the_caller_may_open, ON_HOST)
{
	struct file *file = file_create(KIB);
	int writer = file_open(file, O_WRONLY), reader = file_open(file, O_RDONLY);
	struct received_fds lent;

	expect_error(borrow_file(writer, GDSFS_LOAN_READ, &lent), EBADF);
	expect_error(ask(writer, GDSFS_IOC_FLUSH, &(struct gdsfs_span){0}), EBADF);
	expect_error(borrow_file(reader, GDSFS_LOAN_WRITE, &lent), EBADF);
	expect_error(ask(reader, GDSFS_IOC_WRITTEN, &(struct gdsfs_span){0}), EBADF);
	expect_error(borrow_file(file_open(file, O_WRONLY | O_APPEND), GDSFS_LOAN_WRITE, &lent),
		     EOPNOTSUPP);
	expect_error(borrow_file(mount_root(), GDSFS_LOAN_READ, &lent), EISDIR);
	expect_error(borrow_file(reader, 3, &lent), EINVAL);
	expect_error(ask(reader, GDSFS_IOC_FLUSH, &(struct gdsfs_span){INT64_MAX, .length = 1}),
		     EOVERFLOW);
	expect_success(fchmod(file->fd, 0));
	expect_error(borrow_file(reader, GDSFS_LOAN_READ, &lent), geteuid() ? EACCES : 0);
}

CASE(nobody_can_change_the_hints, ON_HOST)
{
	struct received_fds lent;
	int again;

	expect_error(borrow_file(file_create(KIB)->fd, GDSFS_LOAN_READ, &lent), 0);
	expect_equal(lent.count, 2);
	again = scratch_fd(fd_reopen(lent.fds[1], O_RDWR));
	expect(mmap(NULL, HINTS_SIZE, PROT_WRITE, MAP_SHARED, again, 0) == MAP_FAILED);
	expect(pwrite(again, "x", 1, 0) < 0 && ftruncate(again, 0) < 0);
	expect(fallocate(again, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, HINTS_SIZE) < 0);
}

static void ask_by_the_parents_socket(void *argument)
{
	const int *fds = argument;

	expect_error(ask(fds[0], GDSFS_IOC_LEND,
			 &(struct gdsfs_lend){{.fd = fds[1]}, .kind = GDSFS_LOAN_READ}),
		     ENOTSOCK);
}

CASE(descriptors_go_only_to_the_callers_own_empty_socket, ON_HOST)
{
	struct file *file = file_create(KIB);
	struct gdsfs_lend lend = {.kind = GDSFS_LOAN_READ};
	int stream[2], pair[2];
	uint64_t descriptors;

	make_pair(SOCK_STREAM, stream);
	make_pair(SOCK_SEQPACKET, pair);
	descriptors = geteuid() ? 0 : count_descriptors(daemon_pid());
	for (const int *fd = (int[]){stream[0], file->fd, file->backing_fd, 999, -1, 0}; *fd;
	     fd++) {
		note("descriptor %d", *fd);
		lend.socket.fd = *fd;
		expect_error(ask(file->fd, GDSFS_IOC_LEND, &lend), ENOTSOCK);
	}
	expect_child_passes(start_child(ask_by_the_parents_socket, (int[]){file->fd, pair[1]}));
	lend.socket = (struct gdsfs_socket){.name = fresh_seed()};
	expect_error(ask(file->fd, GDSFS_IOC_LEND, &lend), ESRCH);
	lend.socket = (struct gdsfs_socket){.fd = pair[1]};
	expect_error(ask(file->fd, GDSFS_IOC_LEND, &lend), 0);
	expect_error(ask(file->fd, GDSFS_IOC_LEND, &lend), EBUSY);
	expect(geteuid() || count_descriptors(daemon_pid()) <= descriptors);
}

/* The suite has mounted "other", whose daemon is $OTHER_PID. */
CASE(a_file_in_place_of_the_socket_does_not_make_the_daemon_wait, ON_HOST | BY_NAME)
{
	struct gdsfs_lend lend = {{.fd = scratch_fd(open("other/data", O_RDWR))},
				  .kind = GDSFS_LOAN_READ};
	int fd = scratch_fd(openat(mount_root(), "data", O_RDONLY)), error;
	pid_t other = (pid_t)strtol(getenv("OTHER_PID") ?: "0", NULL, 10);

	expect(other > 0);
	expect_success(kill(other, SIGSTOP));
	error = ask(fd, GDSFS_IOC_LEND, &lend);
	expect_success(kill(other, SIGCONT));
	expect_error(error, ENOTSOCK);
}

/* The suite has given the daemon so few descriptors that a user's share is under a full request. */
CASE(loans_by_name_keep_within_the_users_share, ON_HOST | BY_NAME)
{
	struct gdsfs_context *context = open_context(NULL);
	struct gdsfs_file *directory = open_path(context, mount_path(), O_RDONLY);
	struct gdsfs_lend_files request = {.count = GDSFS_FILES_MAX};
	char expected[GDSFS_FILES_MAX], actual[GDSFS_FILES_MAX];
	struct gdsfs_io ios[GDSFS_FILES_MAX];
	struct received_fds lent;
	char *end = request.names;

	for (size_t i = 0; i < GDSFS_FILES_MAX; i++) {
		end = stpcpy(end, "data") + 1;
		ios[i] = (struct gdsfs_io){directory, "data", actual + i, 1, .offset = i};
	}
	expect_error(borrow(mount_root(), GDSFS_IOC_LEND_FILES, &request, &lent), 0);
	expect(lent.count > 0 && lent.count <= 64);
	expect_error(request.errors[GDSFS_FILES_MAX - 1], EAGAIN);
	expect_equal(pread(lent.fds[0], expected, sizeof(expected), 0), sizeof(expected));
	expect_error(gdsfs_read_batch(context, ios, GDSFS_FILES_MAX, NULL, 0, NULL),
		     sizeof(actual));
	expect_same_bytes(actual, expected, sizeof(actual));
}

/* The daemon's own limit is far above the 1,024 at which its user's other processes are refused. */
CASE(loans_that_are_not_received_are_bounded, ON_HOST | BY_NAME)
{
	struct gdsfs_lend_files request = {.count = GDSFS_FILES_MAX};
	struct received_fds lent;
	char *end = request.names, byte;
	int pairs[4][2];

	for (size_t i = 0; i < GDSFS_FILES_MAX; i++)
		end = stpcpy(end, "data") + 1;
	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
		make_pair(SOCK_SEQPACKET, pairs[i]);
		request.socket.fd = pairs[i][1];
		expect_error(ask(mount_root(), GDSFS_IOC_LEND_FILES, &request), i < 3 ? 0 : EAGAIN);
	}
	expect(read_the_suites_file() >= 0);

	expect_equal(message_receive(pairs[0][0], &byte, 1, &lent, MSG_DONTWAIT), 1);
	expect_equal(lent.count, GDSFS_FILES_MAX);
	close_fds(&lent);
	expect_error(ask(mount_root(), GDSFS_IOC_LEND_FILES, &request), 0);
}

/* A socket that holds its own peer would stay open for as long as the daemon keeps it. */
CASE(the_daemon_keeps_no_socket_that_holds_descriptors, ON_HOST | BY_NAME)
{
	struct gdsfs_lend lend = {.kind = GDSFS_LOAN_READ};
	int fd = scratch_fd(openat(mount_root(), "data", O_RDONLY)), before[2], after[2];

	make_pair(SOCK_SEQPACKET, before);
	expect_error(message_send(before[0], "", 0, before, 1, 0), 0);
	lend.socket.fd = before[1];
	expect_error(ask(fd, GDSFS_IOC_LEND, &lend), ENOTSOCK);

	make_pair(SOCK_SEQPACKET, after);
	lend.socket.fd = after[1];
	expect_error(ask(fd, GDSFS_IOC_LEND, &lend), 0);
	expect_error(message_send(after[0], "", 0, after, 1, 0), -EPIPE);
}

/* The suite has made these, and has mounted another filesystem over "covered". */
CASE(only_regular_files_under_the_directory_are_lent_by_name, ON_HOST | BY_NAME)
{
	static const struct {
		const char *name;
		int error;
	} entries[] = {
		{"data", 0},
		{"secret", EACCES},
		{"folder", EISDIR},
		{"pipe", EINVAL},
		{"missing", ENOENT},
		{"../backing/data", EXDEV},
		{"covered/data", EXDEV},
		{"outward", EXDEV},
		{"folder/../inward", 0},
	};
	struct gdsfs_lend_files request = {.count = ARRAY_SIZE(entries)};
	char *end = request.names;
	struct received_fds lent;

	for (size_t i = 0; i < ARRAY_SIZE(entries); i++)
		end = stpcpy(end, entries[i].name) + 1;
	expect_error(borrow(mount_root(), GDSFS_IOC_LEND_FILES, &request, &lent), 0);
	for (size_t i = 0; i < ARRAY_SIZE(entries); i++) {
		note("%s", entries[i].name);
		expect_error(request.errors[i], entries[i].error);
	}
	expect_equal(lent.count, 2);
	expect_unchangeable(lent.fds[1]);
	memset(request.names, 'x', sizeof(request.names));
	expect_error(borrow(mount_root(), GDSFS_IOC_LEND_FILES, &request, &lent), EINVAL);
}

/* The clone shows the file that lies under the mount. */
CASE(a_file_that_a_mount_covers_is_never_lent, ON_HOST | BY_NAME)
{
	struct gdsfs_context *context = open_context(NULL);
	int folder = scratch_fd(openat(mount_root(), "covered", O_RDONLY));
	struct gdsfs_file *directory = open_path(context, mount_path(), O_RDONLY);
	struct received_fds lent;
	struct gdsfs_io ios[4];
	char text[16] = "";

	if (borrow_file(scratch_fd(openat(folder, "data", O_RDONLY)), GDSFS_LOAN_READ, &lent) == 0)
		expect(read(lent.fds[0], text, 4) == 4 && strcmp(text, "over") == 0);
	for (size_t i = 0; i < ARRAY_SIZE(ios); i++)
		ios[i] = (struct gdsfs_io){directory, "covered/data", text + 4 * i, .length = 4};
	expect_error(gdsfs_read_batch(context, ios, ARRAY_SIZE(ios), NULL, 0, NULL), sizeof(text));
	expect_same_bytes(text, "overoveroverover", sizeof(text));
}

CASE(a_sandboxed_caller_is_lent_nothing_by_name, ON_HOST | BY_NAME)
{
	struct gdsfs_lend_files request = {.count = 1, .names = "data"};
	struct received_fds lent;

	expect_error(borrow(mount_root(), GDSFS_IOC_LEND_FILES, &request, &lent), EOPNOTSUPP);
}

/* With the default options, and so with no worker. */
static struct session lent_session(uint64_t size, int flags)
{
	struct session session = {.context = open_context(NULL), .file = file_create(size)};

	session.mounted = open_path(session.context, session.file->path, flags);
	return session;
}

CASE(reads_by_a_loan_start_no_worker_take_every_route_and_are_counted, ON_BOTH)
{
	uint64_t before = counter("read_bytes"), workers = counter("worker_starts");
	struct session session = lent_session(2 * LARGE, O_RDONLY);
	struct buffer *buffer = shareable_buffer(session.context, 2 * LARGE);
	struct gdsfs_result result = library_read_whole(&session, buffer, 0);

	expect(result.in_process && result.reason != GDSFS_REASON_WORKER_STARTING);
	expect_equal(result.routes, ROUTE(STAGED));
	expect_equal(counter("worker_starts"), workers);
	gdsfs_context_flush(session.context);
	expect_equal(counter("read_bytes") - before, 2 * LARGE);
	skip_unless(file_evict(session.file, 0), "the filesystem keeps its files in memory");
	expect_equal(library_read_whole(&session, buffer, 0).routes, ROUTE(DIRECT));
}

CASE(a_files_first_read_into_a_registered_buffer_starts_no_worker, ON_BOTH)
{
	uint64_t workers = counter("worker_starts");
	struct session session = lent_session(3 * MIB, O_RDONLY);
	struct buffer *buffer = shareable_buffer(session.context, 3 * MIB);
	struct gdsfs_result result;

	register_buffer(session.context, buffer, NULL);
	result = library_read_whole(&session, buffer, 0);
	expect(result.in_process && result.reason != GDSFS_REASON_WORKER_STARTING);
	expect_equal(counter("worker_starts"), workers);
}

CASE(a_file_that_is_read_in_many_small_calls_is_lent, ON_HOST)
{
	struct session session = lent_session(KIB, O_RDONLY);
	struct buffer *buffer = buffer_of(MEMORY_HEAP, KIB);
	int loan;

	for (int i = 0; i < 100; i++)
		library_read_whole(&session, buffer, 0);
	expect_equal(find_loans(session.file->fd, &loan), 2);
}

/* The mount has direct_io=no. */
CASE(a_loan_keeps_to_the_mounts_direct_io, ON_HOST | BY_NAME)
{
	struct session session = lent_session(LARGE, O_RDONLY);

	file_evict(session.file, 0);
	expect_equal(library_read_whole(&session, buffer_of(MEMORY_HEAP, LARGE), 0).routes,
		     ROUTE(STAGED));
}

CASE(a_read_by_a_loan_sees_every_write_and_every_store, ON_HOST)
{
	struct session session = lent_session(LARGE, O_RDONLY);
	struct file *file = session.file;
	struct buffer *buffer = buffer_of(MEMORY_HEAP, LARGE + MIB);
	struct gdsfs_file *directory = open_path(session.context, mount_path(), O_RDONLY);
	struct gdsfs_io ios[4];
	char *mapping;

	library_read_whole(&session, buffer, 0);
	file_scramble(file, file->fd, 100, 1000);
	file_scramble(file, file->backing_fd, LARGE, 1000);
	library_read_whole(&session, buffer, 0);
	mapping = mmap(NULL, LARGE, PROT_WRITE, MAP_SHARED, file->fd, 0);
	expect(mapping != MAP_FAILED);
	for (uint64_t round = 0; round < 12; round++) {
		uint64_t at = round % 3 * MIB + round;

		mapping[at] = ++file->model[at];
		mapping[3 * MIB] = ++file->model[3 * MIB];
		library_read(session.mounted, file, buffer,
			     (struct shape){.offset = at, .length = 1});
		for (size_t i = 0; i < ARRAY_SIZE(ios); i++)
			ios[i] = (struct gdsfs_io){round % 2 ? directory : session.mounted,
						   round % 2 ? file->name : NULL,
						   buffer->pointer + i * MIB, MIB,
						   .offset = i * MIB};
		expect_error(gdsfs_read_batch(session.context, ios, 4, NULL, 0, NULL), LARGE);
		model_read(file, buffer, 0, 0, LARGE);
		expect_buffer(buffer);
	}
	munmap(mapping, LARGE);
	expect_success(ftruncate(file->fd, 50));
	file_set_size(file, 50);
	library_read_whole(&session, buffer, 0);
}

/* The mount has no passthrough. */
CASE(the_hint_is_set_only_while_the_cache_may_hold_stores, ON_HOST | BY_NAME)
{
	struct gdsfs_lend lend = {.kind = GDSFS_LOAN_READ};
	struct file *file = file_create(KIB);
	const volatile struct gdsfs_hint *hints;
	struct received_fds lent;
	char *mapping;

	expect_error(borrow(file->fd, GDSFS_IOC_LEND, &lend, &lent), 0);
	hints = mmap(NULL, HINTS_SIZE, PROT_READ, MAP_SHARED, lent.fds[1], 0);
	mapping = mmap(NULL, KIB, PROT_WRITE, MAP_SHARED, file->fd, 0);
	expect(hints != MAP_FAILED && mapping != MAP_FAILED);
	for (int round = 0; round < 2; round++) {
		expect_error(ask(file->fd, GDSFS_IOC_FLUSH, &(struct gdsfs_span){0}), 0);
		expect_equal(hints[lend.hint].stores, 0);
		expect_file_through(file, lent.fds[0]);
		mapping[0] = ++file->model[0];
		expect_equal(hints[lend.hint].stores, 1);
	}
	munmap(mapping, KIB);
	file_delete(file);
	expect_soon(hints[lend.hint].stores == 0);
}

CASE(the_mount_sees_a_large_write_at_once_with_a_loan_or_without, ON_BOTH)
{
	struct session session = lent_session(100, O_RDWR);
	struct buffer *buffer = shareable_buffer(session.context, 2 * LARGE);
	struct gdsfs_query query = {0};
	struct gdsfs_result result;
	int loan;

	expect_file_through(session.file, session.file->fd);
	result = library_write(session.mounted, session.file, buffer,
			       (struct shape){.offset = 7, .length = 2 * LARGE});
	expect_file_through(session.file, session.file->fd);
	expect_error(ask(session.file->fd, GDSFS_IOC_QUERY, &query), 0);
	/* The test has one descriptor of the backing file itself. */
	if (query.features & GDSFS_FEATURE_PASSTHROUGH)
		expect(result.in_process && find_loans(session.file->fd, &loan) > 1);
	else
		expect_equal(find_loans(session.file->fd, &loan), 1);
}

/* As one batch, of pieces that are too small for the pinned route. */
static struct gdsfs_result read_in_pages(const struct session *session, struct buffer *buffer)
{
	size_t count = buffer->size / (4 * KIB);
	struct gdsfs_io *ios = scratch_memory(count * sizeof(*ios));
	struct gdsfs_result result;

	for (uint64_t i = 0, at = 0; i < count; i++, at += 4 * KIB)
		ios[i] = (struct gdsfs_io){session->mounted, .buffer = buffer->pointer + at,
					   .length = 4 * KIB, .offset = at};
	expect_error(gdsfs_read_batch(session->context, ios, count, NULL, 0, &result),
		     (int64_t)buffer->size);
	expect_buffer(buffer);
	return result;
}

CASE(a_large_read_of_pinned_pages_goes_to_the_worker, ON_GPU)
{
	struct session session = lent_session(2 * LARGE, O_RDONLY);
	struct buffer *buffer = buffer_create(2 * LARGE);

	expect_equal(register_buffer(session.context, buffer, session.mounted), 1);
	expect(library_read_whole(&session, buffer, 0).in_process);
	expect_equal(gdsfs_file_advise(session.mounted, GDSFS_ADVISE_PIN_GPU, 0, 0, gpu()->ordinal),
		     2 * LARGE);
	expect_soon(library_read_whole(&session, buffer, 0).routes == ROUTE(PINNED));
	expect(library_read(session.mounted, session.file, buffer, (struct shape){.length = LARGE})
		       .in_process);
	expect(read_in_pages(&session, buffer).in_process);
	expect(gdsfs_file_advise(session.mounted, GDSFS_ADVISE_UNPIN, 0, 0, GDSFS_HOST) >= 0);
	expect(library_read_whole(&session, buffer, 0).in_process);
}

static void read_with_few_descriptors(void *argument)
{
	struct session session = lent_session(LARGE, O_RDONLY);
	rlim_t lowest_free = (rlim_t)scratch_fd(dup(STDERR_FILENO));
	int loan;

	(void)argument;
	expect_success(
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){2 * lowest_free, 2 * lowest_free}));
	library_read_whole(&session, buffer_of(MEMORY_HEAP, LARGE), 0);
	expect_equal(find_loans(session.file->fd, &loan), 1);
}

CASE(a_process_that_is_short_of_descriptors_takes_no_loan, ON_HOST)
{
	expect_child_passes(start_child(read_with_few_descriptors, NULL));
}
