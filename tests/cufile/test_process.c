/* Threads, forks, and exits that leave things open. */
#include "tests/cufile/support.h"

#include <dirent.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>

#define THREADS 4
#define PIECE (256 * KIB + 1)

/* From then on CUDA may shut down under a read. */
static atomic_bool exiting;

struct reader {
	pthread_t thread;
	const struct file *file;
	char *buffer;
	off_t offset;
	atomic_int rounds;
	atomic_bool stop;
};

/* Has a handle of its own, which the main thread's closes keep taking away. */
static void *read_until_stopped(void *argument)
{
	struct reader *reader = argument;
	int fd = open(reader->file->path, O_RDONLY | setting.open_flags);
	CUfileHandle_t handle;

	while (!reader->stop) {
		ssize_t got;

		SUCCEEDS(register_fd(fd, &handle));
		got = cuFileRead(handle, reader->buffer, PIECE, reader->offset, reader->offset);
		CHECK(got == PIECE || got == -CU_FILE_HANDLE_NOT_REGISTERED || exiting);
		cuFileHandleDeregister(handle);
		reader->rounds += got == PIECE;
	}
	close(fd);
	return NULL;
}

static void start_readers(struct reader *readers, const struct file *file, char *buffer)
{
	for (int i = 0; i < THREADS; i++) {
		readers[i] =
			(struct reader){.file = file, .buffer = buffer, .offset = i * (off_t)PIECE};
		EQUAL(pthread_create(&readers[i].thread, NULL, read_until_stopped, &readers[i]), 0);
	}
}

static void stop_readers(struct reader *readers)
{
	for (int i = 0; i < THREADS; i++)
		readers[i].stop = true;
	for (int i = 0; i < THREADS; i++)
		pthread_join(readers[i].thread, NULL);
}

static void threads_may_read_while_another_closes_the_driver(void)
{
	struct file file = make_file("shared", FILE_SIZE, O_RDONLY);
	char *buffer = make_target();
	struct reader readers[THREADS];

	start_readers(readers, &file, buffer);
	for (int i = 0; i < THREADS; i++)
		while (readers[i].rounds < 20) {
			CUfileOpError code = cuFileDriverClose_v2().err;

			CHECK(!code || code == CU_FILE_DRIVER_CLOSING ||
			      code == CU_FILE_DRIVER_NOT_INITIALIZED);
			sched_yield();
		}
	stop_readers(readers);
	CHECK(buffer_has_only(buffer, 0, THREADS * PIECE, 0));
	close_file(&file);
	free_buffer(buffer);
}

static void fork_a_reader(const struct file *file, void (*leave)(int))
{
	static char host[4096];
	pid_t child = fork();
	int status;

	if (child == 0) {
		EQUAL(cuFileRead(file->handle, host, sizeof(host), 0, 0), sizeof(host));
		CHECK(host[0] && host[sizeof(host) - 1]);
		leave(0);
	}
	EQUAL(waitpid(child, &status, 0), child);
	EQUAL(status, 0);
}

static void close_and_leave(int status)
{
	SUCCEEDS(cuFileDriverClose_v2());
	_exit(status);
}

static void a_forked_child_reads_to_host_memory_and_the_parent_goes_on(void)
{
	struct file file = make_file("forked", FILE_SIZE, O_RDONLY);
	char *buffer = make_target();
	CUfileBatchHandle_t batch;

	SUCCEEDS(cuFileBufRegister(buffer, BUFFER_SIZE, 0));
	EQUAL(cuFileRead(file.handle, buffer, 3 * MIB, 0, 0), 3 * MIB);
	fork_a_reader(&file, close_and_leave);
	SUCCEEDS(cuFileBatchIOSetUp(&batch, 1));
	fork_a_reader(&file, close_and_leave);
	EQUAL(cuFileRead(file.handle, buffer, 3 * MIB, 1, 0), 3 * MIB);
	CHECK(buffer_has_only(buffer, 0, 3 * MIB, 1));
	SUCCEEDS(cuFileDriverClose_v2());
	close_file(&file);
	free_buffer(buffer);
}

static int count_entries(const char *path)
{
	DIR *folder = opendir(path);
	int count = 0;

	CHECK(folder);
	while (folder && readdir(folder))
		count++;
	if (folder)
		closedir(folder);
	return count;
}

static void open_read_and_close(char *buffer)
{
	struct file file = make_file("cycled", FILE_SIZE, O_RDONLY);

	EQUAL(cuFileRead(file.handle, buffer, FILE_SIZE, 0, 0), FILE_SIZE);
	close(file.fd);
	SUCCEEDS(cuFileDriverClose_v2());
}

static void closing_the_driver_leaves_no_descriptor(void)
{
	char *buffer = make_target();
	int before;

	open_read_and_close(buffer);
	before = count_entries("/proc/self/fd");
	open_read_and_close(buffer);
	open_read_and_close(buffer);
	CHECK(count_entries("/proc/self/fd") <= before);
	free_buffer(buffer);
}

const struct test process_tests[] = {
	TEST(threads_may_read_while_another_closes_the_driver),
	TEST(a_forked_child_reads_to_host_memory_and_the_parent_goes_on),
	TEST(closing_the_driver_leaves_no_descriptor),
	{0},
};

/* These end the process. cufile.bats looks at its status and at the mount's counters. */

static void exit_after_three_reads_and_a_childs_one(void)
{
	static char host[4096];
	struct file file = make_file("left", FILE_SIZE, O_RDONLY);

	for (int i = 0; i < 3; i++)
		EQUAL(cuFileRead(file.handle, host, sizeof(host), 0, 0), sizeof(host));
	fork_a_reader(&file, exit);
	close(file.fd);
	exit(0);
}

static void exit_amid_transfers(void)
{
	static struct reader readers[THREADS];
	static struct file file;
	char *buffer = make_target();
	CUfileIOParams_t request;
	CUfileBatchHandle_t batch;

	file = make_file("left", FILE_SIZE, O_RDONLY);
	request = make_request(CUFILE_READ, &file, buffer, 2 * MIB, 0, 2 * MIB);
	start_readers(readers, &file, buffer);
	while (readers[0].rounds < 2)
		sched_yield();
	SUCCEEDS(cuFileBatchIOSetUp(&batch, 1));
	SUCCEEDS(cuFileBatchIOSubmit(batch, 1, &request, 0));
	exiting = true;
	exit(0);
}

const struct test exit_tests[] = {
	TEST(exit_after_three_reads_and_a_childs_one),
	TEST(exit_amid_transfers),
	{0},
};
