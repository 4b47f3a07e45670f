/*
 * The engine moves bytes between file descriptors and memory. A job runs on the thread that
 * submits it, which makes all of its CUDA calls, while the engine's threads do the file I/O.
 */
#ifndef GDSFS_ENGINE_ENGINE_H
#define GDSFS_ENGINE_ENGINE_H

#include "engine/base/counts.h"
#include "engine/base/residency.h"
#include "engine/base/tuning.h"
#include "engine/file.h"

#include <stdatomic.h>

/* The longest range that may have a name. */
#define NAMED_RANGE_MAX CHUNK_SIZE_MIN

struct range {
	struct engine_file *file;
	uint64_t file_offset;
	uint64_t address; /* in the job's device */
	uint64_t
		length; /* the engine may cut it at the end of the file, if the job has a history */
	const void *allocation; /* any name for it: the driver takes no copy that spans two */
	uint64_t bytes;		/* out: moved, from its start with no gap */
	int error;		/* out: 0 or -errno */
	/* NULL, or for a read that is not empty, a file to open under `file`, which is a directory.
	 */
	const char *name;
	uint64_t file_size; /* out, of that file */
};

enum dma_policy {
	DMA_NEVER,
	DMA_IF_SUITED,
	DMA_OR_FAIL
};

/* What the GDSFS_ENGINE_ flags ask for. */
static inline enum dma_policy dma_policy(uint32_t flags)
{
	if (flags & GDSFS_ENGINE_DMA)
		return DMA_OR_FAIL;
	return flags & GDSFS_ENGINE_COMPAT ? DMA_NEVER : DMA_IF_SUITED;
}

struct job {
	struct range *ranges;
	size_t count;
	bool write;
	bool append;  /* as if every file had O_APPEND */
	bool durable; /* as if every file had O_SYNC */
	bool flushes; /* a write includes engine_file_flush */
	/* A read may stage what follows it, and for that take a lease on the descriptor briefly. */
	bool stages_ahead;
	enum dma_policy dma;
	/* What a read will find cached. With a history, the engine looks for itself. */
	struct residency residency;
	struct history *history;
	uint64_t cache_budget; /* the most to keep cached for being read again */
	/* Another thread may set this to -errno. The job then stops, though not before it began. */
	const atomic_int *stop;
	struct outcome outcome; /* out */
};

/* Host memory, or a CUDA context. It lasts as long as its engine. */
struct device;
struct engine;

/* The last two must outlive the engine. Without `dma`, jobs must have DMA_NEVER. Starts no thread,
 * and loads nothing. */
struct pins;
struct dma;
struct engine *engine_create(const struct tuning *tuning, struct pins *pins, struct dma *dma);
/* No job may be running. Takes NULL. */
void engine_destroy(struct engine *engine);

/* Jobs on host memory never call CUDA, nor wait for anything that does. */
struct device *engine_host(struct engine *engine);
uint64_t engine_staging_bytes(struct engine *engine);

/* Returns when nothing touches the job's memory any more. Each range gets its own result. */
void engine_run(struct device *device, struct job *job);

#endif
