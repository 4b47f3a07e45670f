/*
 * What processes hold on the pretend GPUs, kept as files in $CUDA_DOUBLE_DIR so that it is seen
 * across users and namespaces. A process has a lock on a file of its own for as long as it lives.
 * That is a POSIX lock, because a forked child must not inherit it.
 */
#ifndef GDSFS_DOUBLES_CLAIMS_H
#define GDSFS_DOUBLES_CLAIMS_H

#include <stdbool.h>
#include <stdint.h>

enum claim_kind {
	CLAIM_PROCESS,	   /* it has called cuInit */
	CLAIM_CONTEXT,	   /* a primary context */
	CLAIM_MEMORY,	   /* an allocation, whose bytes are the file's */
	CLAIM_IMPORT,	   /* another process's allocation, as a hard link to its file */
	CLAIM_PINNED,	   /* registered host memory */
	CLAIM_PINNED_FILE, /* registered page cache */
	CLAIM_KIND_COUNT,
};

/* It is also the content of an IPC handle. */
struct claim {
	uint64_t owner; /* random, for each process */
	uint64_t serial;
	uint64_t bytes;
	uint32_t kind;
	uint32_t gpu; /* as the machine numbers it */
	int32_t pid;
};

/* Opens the directory, and makes it if need be. Returns 0 or -errno, as do the others. */
int claims_open(void);
/* Makes this process an owner, and clears away what dead ones have left. */
int claims_join(void);
void claims_leave(void);

/* Fills in the owner, serial and pid. Returns a descriptor of the new file. */
int claim_create(struct claim *claim);
/* The same for an import. Fails if `origin` is freed, is a dead process's or is this one's. */
int claim_import(struct claim *claim, const struct claim *origin);
void claim_remove(const struct claim *claim);

/* Removes the claims of dead processes, then visits the others. `sharers` hold the same bytes. */
void claims_visit(void (*visit)(void *argument, const struct claim *claim, uint64_t sharers),
		  void *argument);

#endif
