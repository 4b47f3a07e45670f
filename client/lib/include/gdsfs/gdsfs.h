/*
 * libgdsfs: moves bytes between files and GPU or host memory, on a gdsfs mount or off one.
 *
 * Calls return a negative errno on failure. All are thread-safe, and none fails because of a
 * handled signal. A buffer is any pointer: CUDA device memory from any allocator, or host memory.
 * `stream` is a CUstream or cudaStream_t, where NULL is the legacy default stream; blocking and
 * queued calls ignore it for ordinary host memory. `flags` takes those of <gdsfs/ioctl.h>, less
 * GDSFS_NO_WAIT, and those below. A `result` may be NULL.
 *
 * pthread_cancel ends a gdsfs_queue_wait, and is put off until the end of a blocking transfer.
 *
 * After fork, the child may go on using a context and its files with host memory. If the parent
 * had used CUDA, GPU memory gets ENODEV there. Queues and registrations stay with the parent.
 */
#ifndef GDSFS_GDSFS_H
#define GDSFS_GDSFS_H

#include <gdsfs/ioctl.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GDSFS_VIA_MOUNT 0x10000U  /* by the mount's worker, or fail */
#define GDSFS_IN_PROCESS 0x20000U /* never by the mount's worker */
#define GDSFS_UNORDERED 0x40000U  /* the buffer is ready: do not wait for `stream` */
/*
 * A read in process also counts in mapped_bytes, and may stage the bytes that follow it. That sets
 * the descriptor's F_SETSIG, and takes a lease on it for an instant.
 */
#define GDSFS_MAPPED_COPY 0x80000U

struct gdsfs_context;
struct gdsfs_file;
struct gdsfs_queue;

const char *gdsfs_version(void);

/* Names as the statistics spell them, such as "staged" and "no_gpudirect"; NULL if unknown. */
const char *gdsfs_route_name(uint32_t route);
const char *gdsfs_reason_name(uint32_t reason);
/* A phrase with the cause and the remedy, never NULL. */
const char *gdsfs_reason_text(uint32_t reason);
/* Says more about this thread's last failed call, or is empty. Valid until its next call. */
const char *gdsfs_error_text(void);

/* Contexts hold all settings, statistics, threads and staging memory. */

/*
 * Applies the defaults, then $GDSFS_OPTIONS, then `options` ("name=value,..." or NULL). Needs no
 * GPU or driver, and starts no thread.
 */
int gdsfs_context_open(const char *options, struct gdsfs_context **context);
/* Close its files and queues first. Waits for stream-ordered transfers that are still queued. */
void gdsfs_context_close(struct gdsfs_context *context);
/* ENOENT for an unknown name, EINVAL for a bad value. Later transfers use the new value. */
int gdsfs_context_set(struct gdsfs_context *context, const char *name, const char *value);
/* Writes the value as text, sizes in bytes. ERANGE if it does not fit. */
int gdsfs_context_get(struct gdsfs_context *context, const char *name, char *value, size_t size);
/* Calls `visit` for each counter, named as in .gdsfs/stats. */
void gdsfs_context_stats(struct gdsfs_context *context,
			 void (*visit)(void *argument, const char *name, uint64_t value),
			 void *argument);
void gdsfs_context_reset_stats(struct gdsfs_context *context);
/*
 * Tells each file's mount now of the transfers done in process, which it otherwise hears of each
 * second of use and at close. It is safe at exit, beside threads that are still transferring.
 */
void gdsfs_context_flush(struct gdsfs_context *context);

/* Files: regular files, and directories for reads by name. */

/* `flags` and `mode` are those of open(2). */
int gdsfs_file_open(struct gdsfs_context *context, const char *path, int flags, unsigned int mode,
		    struct gdsfs_file **file);
/* Uses the file of `fd`, opened with or without O_DIRECT. Closing `fd` is left to the caller. */
int gdsfs_file_borrow(struct gdsfs_context *context, int fd, struct gdsfs_file **file);
/*
 * Transfers that are already queued go on, and the last of them closes the file. Like any close(2)
 * of a file, that drops the process's fcntl locks on it.
 */
int gdsfs_file_close(struct gdsfs_file *file);
int gdsfs_file_fd(const struct gdsfs_file *file);
/* Returns 1 on a gdsfs mount, else 0. */
int gdsfs_file_is_mounted(const struct gdsfs_file *file);
/*
 * GDSFS_IOC_ADVISE, with `gpu` as this process numbers it. Returns the bytes covered. Off a mount
 * the pins get EOPNOTSUPP.
 */
int64_t gdsfs_file_advise(struct gdsfs_file *file, uint32_t advice, uint64_t offset,
			  uint64_t length, int gpu);

/* Transfers that wait for the stream's earlier work, and return when they are complete. */

/* Return the bytes moved; a read is short only at the end of the file. `result` is always set. */
int64_t gdsfs_read(struct gdsfs_file *file, void *buffer, uint64_t length, uint64_t offset,
		   void *stream, uint32_t flags, struct gdsfs_result *result);
int64_t gdsfs_write(struct gdsfs_file *file, const void *buffer, uint64_t length, uint64_t offset,
		    void *stream, uint32_t flags, struct gdsfs_result *result);

struct gdsfs_io {
	struct gdsfs_file *file;
	/*
	 * NULL, or for reads a path under `file`, which is then a directory. It is opened for this
	 * read alone, as by openat(2), and on a mount mostly without the cost of a FUSE open.
	 */
	const char *name;
	void *buffer;
	uint64_t length;
	uint64_t offset;
	uint64_t bytes;	    /* out */
	uint64_t file_size; /* out, for reads by name */
	int32_t error;	    /* out: 0 or a positive errno */
	uint32_t reserved;
};

/*
 * Any number of entries, over any files of the context and any buffers, in no set order. Each
 * gets its own result. Return the bytes moved in all, or the error of the first failed entry.
 */
int64_t gdsfs_read_batch(struct gdsfs_context *context, struct gdsfs_io *ios, size_t count,
			 void *stream, uint32_t flags, struct gdsfs_result *result);
int64_t gdsfs_write_batch(struct gdsfs_context *context, struct gdsfs_io *ios, size_t count,
			  void *stream, uint32_t flags, struct gdsfs_result *result);

/* Queues run batches in the background. */

struct gdsfs_completion {
	uint64_t tag;
	struct gdsfs_result result;
};

int gdsfs_queue_open(struct gdsfs_context *context, struct gdsfs_queue **queue);
/* Cancels what is pending, and waits until no buffer is touched any more. */
void gdsfs_queue_close(struct gdsfs_queue *queue);
/* A descriptor that polls as readable while a completion waits. Do not read or close it. */
int gdsfs_queue_fd(const struct gdsfs_queue *queue);
/*
 * Return at once. The batch starts after the work that `stream` has now, and does not hold back
 * its later work. `ios`, their names and their buffers must last until its completion is taken.
 */
int gdsfs_queue_read(struct gdsfs_queue *queue, struct gdsfs_io *ios, size_t count, void *stream,
		     uint32_t flags, uint64_t tag);
int gdsfs_queue_write(struct gdsfs_queue *queue, struct gdsfs_io *ios, size_t count, void *stream,
		      uint32_t flags, uint64_t tag);
/* Takes up to `room` completions, and returns how many. A timeout of 0 polls, and -1 is none. */
int gdsfs_queue_wait(struct gdsfs_queue *queue, struct gdsfs_completion *completions, int room,
		     int timeout_ms);
/* Stops the batches with this tag, which still complete, with ECANCELED. ENOENT if none runs. */
int gdsfs_queue_cancel(struct gdsfs_queue *queue, uint64_t tag);

/*
 * Stream-ordered transfers return at once, run after the stream's earlier work and hold back its
 * later work. A failure releases the stream and is reported through `status`, whose error is
 * EINPROGRESS until the transfer ends. Host memory is ordered on the stream too, and is moved at
 * once where there is no driver or context.
 *
 * The whole range belongs to the transfer until it ends, even past the end of the file. They use
 * the mount only for a registered buffer, which must stay registered until then.
 *
 * If the buffer is registered with the file's mount, they can be captured in a CUDA graph: each
 * replay moves the bytes anew and sets `status`. Otherwise capture gets EOPNOTSUPP, and the
 * capture stays valid. The file stays open for the graph, which must be destroyed before the
 * context is closed.
 */
int gdsfs_stream_read(struct gdsfs_file *file, void *buffer, uint64_t length, uint64_t offset,
		      void *stream, uint32_t flags, struct gdsfs_result *status);
int gdsfs_stream_write(struct gdsfs_file *file, const void *buffer, uint64_t length,
		       uint64_t offset, void *stream, uint32_t flags, struct gdsfs_result *status);

/* Hooks run on the driver's thread, so may not call CUDA or this library. Each may be NULL. */
struct gdsfs_stream_hooks {
	/*
	 * When the stream reaches the transfer. It may shorten the length and change the file
	 * offset, and returns 0, or a negative errno that fails the transfer.
	 */
	int (*start)(void *argument, uint64_t *length, uint64_t *offset);
	/* When the transfer has ended, before the stream goes on. */
	void (*finish)(void *argument, const struct gdsfs_result *result);
	/* Once, when no hook will run again. Not called if queueing fails. */
	void (*release)(void *argument);
	void *argument;
};

int gdsfs_stream_read_hooked(struct gdsfs_file *file, void *buffer, uint64_t length,
			     uint64_t offset, void *stream, uint32_t flags,
			     const struct gdsfs_stream_hooks *hooks);
int gdsfs_stream_write_hooked(struct gdsfs_file *file, const void *buffer, uint64_t length,
			      uint64_t offset, void *stream, uint32_t flags,
			      const struct gdsfs_stream_hooks *hooks);

/* Buffers. */

/*
 * Keeps the range imported by each mount that it is used with, which spares an import for each
 * transfer. With a `file` on a mount that happens now, and otherwise at first use. Returns 1 if
 * that file's mount took it, else 0: transfers work either way. EEXIST if it overlaps a registered
 * range. GPU memory is also registered with libcufile, at its first dma transfer, which makes those
 * zero-copy. Unregister before freeing the memory.
 */
int gdsfs_buffer_register(struct gdsfs_context *context, void *buffer, uint64_t length,
			  struct gdsfs_file *file);
/* `buffer` is the start of a registered range, or the error is ENOENT. */
int gdsfs_buffer_unregister(struct gdsfs_context *context, void *buffer);

#define GDSFS_HOST (-1)

/* Memory that a mount can reach, on the GPU with this ordinal or GDSFS_HOST. */
int gdsfs_buffer_alloc(struct gdsfs_context *context, int gpu, uint64_t length, void **buffer);
int gdsfs_buffer_free(struct gdsfs_context *context, void *buffer);
/* A blocking copy between host memory and a buffer, in either direction. */
int gdsfs_buffer_copy(struct gdsfs_context *context, void *to, const void *from, uint64_t length);

struct gdsfs_buffer_info {
	void *base;	    /* of the allocation; for other host memory, the pointer itself */
	uint64_t size;	    /* of the allocation, or 0 where that is unknown */
	int32_t gpu;	    /* its ordinal, or GDSFS_HOST */
	uint32_t shareable; /* a mount's worker can reach it */
	uint8_t gpu_uuid[16];
	uint64_t reserved[3];
};

int gdsfs_buffer_describe(struct gdsfs_context *context, const void *buffer,
			  struct gdsfs_buffer_info *info);

/* Mappings: a range of a file as a device pointer. */

#define GDSFS_MAP_RESIDENT 0x01U

struct gdsfs_progress {
	/* On the calling thread, now and then. Any result but 0 stops the call, with ECANCELED. */
	int (*report)(void *argument, uint64_t done, uint64_t total);
	void *argument;
};

/*
 * Gives a read-only pointer for kernels and copies in the primary context of the GPU with this
 * ordinal. A store to it ends that context. A `length` of 0 is the rest of the file, `progress` may
 * be NULL, and the file may be closed afterwards.
 *
 * The pointer leads to the file's page cache, which is loaded and pinned: ENOMEM if memory cannot
 * spare that, and EOPNOTSUPP if the GPU cannot do it. With GDSFS_MAP_RESIDENT it leads to the
 * user's copy of the file in GPU memory, which is made if need be, with the byte at `offset`
 * aligned.
 */
int gdsfs_map(struct gdsfs_file *file, uint64_t offset, uint64_t length, int gpu, uint32_t flags,
	      const struct gdsfs_progress *progress, void **pointer);
/* Waits for the GPU's work first, as cudaFree does. Closing the context ends its mappings too. */
int gdsfs_unmap(struct gdsfs_context *context, void *pointer);
/*
 * Has the file's mount keep such a copy, until GDSFS_ADVISE_UNPIN or a change of the file. It makes
 * no context in this process. EOPNOTSUPP off a mount, else the errors of GDSFS_IOC_MAKE_RESIDENT.
 */
int gdsfs_file_make_resident(struct gdsfs_file *file, int gpu,
			     const struct gdsfs_progress *progress);

/* The machine. */

/* Loads the CUDA driver, but makes no context. Returns 0 where there is no driver. */
int gdsfs_gpu_count(void);

struct gdsfs_finding {
	const char *name;   /* "cuda_driver", "gpu", "io_uring", "gpudirect", "libcufile" */
	const char *detail; /* what was found, or tried */
	const char *remedy; /* empty if it works */
	int32_t works;
	uint32_t reserved;
};

/* Reports what the engine can use here. It looks for libcufile from a process of its own. */
void gdsfs_diagnose(void (*visit)(void *argument, const struct gdsfs_finding *finding),
		    void *argument);

#ifdef __cplusplus
}
#endif

#endif
