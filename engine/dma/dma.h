/* libcufile's driver, and what has been learnt about each file that went through it. */
#ifndef GDSFS_DMA_DMA_H
#define GDSFS_DMA_DMA_H

#include "engine/engine.h"

struct dma_settings {
	const char *library;	   /* empty: by the usual names */
	enum gdsfs_reason refusal; /* why it must not be tried at all, if so */
	bool allow_compat;	   /* for self-tests: its bytes then count as direct */
	/* Called once before libcufile is loaded, and once after its driver is opened. */
	int (*before_load)(void *argument);
	void (*after_open)(void *argument);
	/* Says what failed. With GDSFS_REASON_NONE, that the route has proved itself on a file. */
	void (*explain)(void *argument, enum gdsfs_reason reason, const char *detail);
	void *argument;
};

/* Long-lived GPU memory, which is registered with libcufile at its first use by this route. */
struct dma_buffer {
	uint64_t address;
	uint64_t length;
	enum {
		DMA_BUFFER_UNTRIED,
		DMA_BUFFER_REGISTERED,
		DMA_BUFFER_REFUSED
	} state;
};

/* Loads nothing yet. It lasts as long as the process, because libcufile is not safe to close. */
struct dma *dma_create(const struct dma_settings *settings);
bool dma_is_compat(const struct dma *dma);

/* These need the GPU's context to be current. */

/* Opens the driver and registers the file, unless done. Returns why it cannot be used, if so. */
enum gdsfs_reason dma_admit(struct dma *dma, struct engine_file *file, bool write);
/*
 * Moves an aligned range of an admitted file, and checks the first one against pread. Returns 0,
 * or -EIO: then the range holds any bytes, and the file is admitted no more.
 */
int dma_move(struct dma *dma, const struct range *range, struct dma_buffer *buffer, bool write);

void dma_release_file(struct dma *dma, struct engine_file *file);
void dma_release_buffer(struct dma *dma, struct dma_buffer *buffer);

#endif
