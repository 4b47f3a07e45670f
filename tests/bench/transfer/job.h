/* One timed piece of work, and the ways of doing it: gdsfs's and its peers'. */
#ifndef GDSFS_BENCH_JOB_H
#define GDSFS_BENCH_JOB_H

#include "tests/bench/transfer/device.h"

#define JOB_NAME_SIZE 24

/* Entry i has `length` bytes of the pattern from offsets[i], at i * length in the buffer. */
struct job {
	struct device *device;
	const char *path;
	uint64_t count;
	uint64_t length;
	uint64_t *offsets;
	char (*names)[JOB_NAME_SIZE]; /* unless NULL, each entry is this whole file under `path` */
	bool write;

	/* Settings, of which each way heeds its own. */
	const char *library;
	unsigned int threads;
	uint64_t chunk;
	bool direct;	 /* O_DIRECT */
	bool gather;	 /* pread: one copy for each chunk, rather than for each read */
	bool pool;	 /* KvikIO: small reads by its thread pool */
	bool registered; /* gdsfs and libcufile: register the buffer first */

	struct gdsfs_result result; /* out, from gdsfs */
};

/* Each returns 0 or a negative errno, and a short transfer is EIO. Only the moves are timed. */
struct way {
	const char *name;
	int (*open)(struct job *job);
	int (*move_all)(struct job *job);
	int (*move_one)(struct job *job, uint64_t entry); /* may be NULL */
	void (*close)(struct job *job); /* also after a failed open; may be NULL */
};

extern const struct way link_way, mapped_way, ioctl_way, library_way, pread_way, cufile_way,
	kvikio_way;

/* A part of an entry. */
struct span {
	const char *name; /* NULL for the job's own file */
	uint64_t file_offset;
	uint64_t buffer_offset;
	uint64_t length;
};

/* Pieces are what threads share out: about `chunk` bytes, as part of one entry or several whole. */
uint64_t job_piece_count(const struct job *job, uint64_t chunk);
/* Calls `visit` for each span of the piece, which lie side by side in the buffer. */
int job_visit_piece(const struct job *job, uint64_t chunk, uint64_t piece,
		    int (*visit)(void *argument, const struct span *span), void *argument);
struct span job_entry(const struct job *job, uint64_t entry);
/* Opens the job's file or folder for reading. Returns the descriptor or a negative errno. */
int job_open(const struct job *job);
/* Returns 0 if the buffer holds the pattern, else -EILSEQ. */
int job_verify(const struct job *job);

#endif
