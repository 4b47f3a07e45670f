/* Raw ioctl requests, and checked transfers made of them. */
#ifndef GDSFS_SUPPORT_REQUEST_H
#define GDSFS_SUPPORT_REQUEST_H

#include "tests/support/file.h"

#include <stdatomic.h>

#define ROUTE(name) (1U << GDSFS_ROUTE_##name)

/* Returns 0, or the errno of a refusal. */
int call(int fd, unsigned int command, void *argument);

/* `at` is the offset in the buffer, here and below. */
struct gdsfs_transfer transfer_of(const struct buffer *buffer, uint64_t at, uint64_t offset,
				  uint64_t length);
struct gdsfs_buffer registered(uint64_t id, uint64_t at);
/* Registers through `fd`, and returns the id. */
uint64_t register_range(int fd, const struct buffer *buffer, uint64_t at, uint64_t length);
int unregister(int fd, uint64_t id);
/* Returns the bytes covered, or -errno. The GPU is the test's. */
int64_t advise(int fd, uint32_t advice, uint64_t offset, uint64_t length);

/* These expect success and the right count, update the model and compare with it. */
struct gdsfs_result checked_read(int fd, const struct file *file, struct buffer *buffer,
				 uint64_t at, uint64_t offset, uint64_t length);
struct gdsfs_result checked_write(int fd, struct file *file, const struct buffer *buffer,
				  uint64_t at, uint64_t offset, uint64_t length);
/* The whole file, into a buffer that is scrambled first. */
struct gdsfs_result read_whole(const struct file *file, struct buffer *buffer);
/* If it is not, this leaves the worker the pause in which it pins. */
bool is_pinned(struct gdsfs_result result);
void read_until_pinned(const struct file *file, struct buffer *buffer);
/* Checks that the mount answers a read, which also starts the worker. */
void expect_serving(void);
/*
 * After a read of the whole buffer that stopped early: its first `bytes` are the file's, and
 * nothing changes it any more.
 */
void expect_stopped_at(const struct file *file, struct buffer *buffer, uint64_t bytes);

/* A transfer on a thread of its own. */
struct job {
	pthread_t thread;
	int fd;
	unsigned int command;
	struct gdsfs_transfer transfer;
	int error;
	atomic_bool done;
};

struct job *job_start(int fd, unsigned int command, struct gdsfs_transfer transfer);
/* Returns what `call` did. */
int job_finish(struct job *job);

#endif
