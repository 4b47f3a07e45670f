/* Descriptors by their /proc path, the storage behind them, and whole reads and writes. */
#ifndef GDSFS_BASE_FD_H
#define GDSFS_BASE_FD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

/* Types of filesystems that the kernel's headers lack, or its older ones. */
#define FUSE_MAGIC 0x65735546
#define GPFS_MAGIC 0x47504653
#define WEKA_MAGIC 0x18031977

enum storage_kind {
	STORAGE_LOCAL,
	STORAGE_MEMORY, /* tmpfs: its page cache is all there is */
	STORAGE_REMOTE, /* network and FUSE filesystems */
};

enum storage_kind storage_kind_of(int fd);

struct fd_path {
	char text[sizeof("/proc/self/fdinfo/-2147483648")];
};

struct fd_path fd_path(int fd);
struct fd_path fd_info_path(int fd);
/* Opens the same file anew, close-on-exec. Returns the descriptor or -errno. */
int fd_reopen(int fd, int flags);
/* An empty memfd, close-on-exec, that is none of the standard descriptors. Or -errno. */
int fd_of_memory(const char *name);

/*
 * Reports what closing a written file would: a network filesystem writes back then, and may tell of
 * an error nowhere else. The descriptor stays open, but the process loses its POSIX locks there.
 */
int fd_flush(int fd);
/* Whether the file, whose attributes are `st`, lives on only because it is open. */
bool fd_is_deleted(int fd, const struct stat *st);

/* Reads the start of a small text file, NUL-terminated. Returns its length or -errno. */
int read_text(const char *path, char *text, size_t size);

/* Resume after short counts and signals. Set *done even on failure; a read stops at the end. */
int pread_all(int fd, void *buffer, uint64_t length, uint64_t offset, uint64_t *done);
int pwrite_all(int fd, const void *buffer, uint64_t length, uint64_t offset, uint64_t *done);

#endif
