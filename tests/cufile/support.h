/* What the cuFile test programs share: checks, patterned files, and buffers of either kind. */
#ifndef GDSFS_TESTS_CUFILE_SUPPORT_H
#define GDSFS_TESTS_CUFILE_SUPPORT_H

#include "client/cufile/api.h"
#include "engine/base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>

#define FILE_SIZE (3 * MIB + 123)
#define BUFFER_SIZE (4 * MIB)
#define POISON 0xEE

void check_equal(int64_t actual, int64_t expected, const char *text, const char *file, int line);

#define EQUAL(actual, expected) \
	check_equal((int64_t)(actual), (int64_t)(expected), #actual, __FILE__, __LINE__)
#define CHECK(condition) check_equal(!!(condition), true, #condition, __FILE__, __LINE__)
#define GIVES(call, code) EQUAL((call).err, code)
#define SUCCEEDS(call) GIVES(call, CU_FILE_SUCCESS)
#define CUDA(call) EQUAL(call, CUDA_SUCCESS)

/* Set by take_setting. */
extern struct setting {
	const char *folder;
	bool gpu;
	int open_flags;
} setting;

/* From the arguments FOLDER host|gpu buffered|direct. With gpu, it makes a context current. */
void take_setting(char **arguments);

struct file {
	char path[256];
	int fd;
	CUfileHandle_t handle;
};

/* Makes a file in the folder with `size` bytes of the pattern, opens it and registers it. */
struct file make_file(const char *name, size_t size, int access);
CUfileError_t register_fd(int fd, CUfileHandle_t *handle);
void close_file(struct file *file);

/* BUFFER_SIZE bytes, of the pattern or of POISON. */
char *make_source(void);
char *make_target(void);
void free_buffer(char *buffer);
void poison(char *buffer);

/* Whether the pattern from `from` on stands at `at`, for `length` bytes. */
bool buffer_has(const char *buffer, size_t at, size_t length, size_t from);
bool file_has(const struct file *file, size_t at, size_t length, size_t from);
/* The same, and all the rest of the buffer is POISON. */
bool buffer_has_only(const char *buffer, size_t at, size_t length, size_t from);
off_t size_of_file(const struct file *file);

CUfileIOParams_t make_request(CUfileOpcode_t opcode, const struct file *file, char *buffer,
			      size_t size, off_t file_offset, off_t buffer_offset);

/* The arguments of a stream-ordered call, which must outlive it. */
struct deferred {
	size_t size;
	off_t file_offset;
	off_t buffer_offset;
	ssize_t outcome;
};

CUfileError_t defer(CUfileOpcode_t opcode, const struct file *file, char *buffer,
		    struct deferred *call, CUstream stream);

struct test {
	const char *name;
	void (*run)(void);
};

#define TEST(function)              \
	{                           \
#function, function \
	}

/* Each ends with a NULL name. */
extern const struct test driver_tests[], transfer_tests[], batch_tests[], stream_tests[],
	stats_tests[], process_tests[], exit_tests[];

#endif
