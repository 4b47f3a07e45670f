/*
 * The ioctl interface of a gdsfs mount. It needs no library and no CUDA header.
 *
 * Zero every struct before filling it in: reserved fields, unknown flags and the fields that a
 * buffer's kind does not use must be zero. Fields marked "out" are ignored on the way in.
 *
 * A request that is refused whole fails the ioctl, and has changed nothing:
 *
 *   EINVAL       an unknown flag, kind or advice; a reserved field in use
 *   EOVERFLOW    an offset plus a length passes 2^63 - 1
 *   E2BIG        more entries than the struct holds
 *   EFAULT       a range lies outside the buffer
 *   EBADF        the file is not open for this direction
 *   EROFS        a write on a read-only mount
 *   EISDIR       a file's request on a directory (ENOTDIR for the reverse)
 *   ENOENT       the caller's user has no buffer with this id
 *   ESTALE       the driver refused the IPC handle
 *   EBADFD       `fd` is not a memfd that is sealed against shrinking and allows this direction
 *   ESRCH        the mount cannot see the calling process, so cannot take its memfd
 *   ENODEV       the mount's worker has no CUDA driver, or no GPU with this UUID
 *   ENOMEM       no memory, or no room for the worker's context on the GPU
 *   EAGAIN       the user has too many requests in flight, or loans not yet received
 *   EDQUOT       the user has too many registered buffers or pinned bytes
 *   EUSERS       the mount has too many workers
 *   EINPROGRESS  with GDSFS_NO_WAIT only: the worker is starting
 *
 * Once a transfer is accepted the ioctl returns 0, and `result` has the true count and any error:
 * that of the storage, EINTR after a signal, ECANCELED after GDSFS_IOC_CANCEL, ECONNRESET if the
 * worker died, or EOPNOTSUPP if GDSFS_ENGINE_DMA cannot be honoured.
 *
 * The ioctls know nothing of CUDA streams: synchronise the buffer before calling.
 */
#ifndef GDSFS_IOCTL_H
#define GDSFS_IOCTL_H

#include <stdint.h>

#define GDSFS_ABI_VERSION 1
#define GDSFS_MAGIC 0x73667364 /* in gdsfs_query.magic */

/* Each is _IOWR(0xD5, number, struct) in the encoding of x86, Arm and RISC-V. */
#define GDSFS_IOC_QUERY 0xC080D500U	    /* struct gdsfs_query, on a file or directory */
#define GDSFS_IOC_READ 0xC100D501U	    /* struct gdsfs_transfer */
#define GDSFS_IOC_WRITE 0xC100D502U	    /* struct gdsfs_transfer */
#define GDSFS_IOC_READ_BATCH 0xFF80D503U    /* struct gdsfs_batch */
#define GDSFS_IOC_WRITE_BATCH 0xFF80D504U   /* struct gdsfs_batch */
#define GDSFS_IOC_READ_FILES 0xFF80D505U    /* struct gdsfs_files, on a directory */
#define GDSFS_IOC_REGISTER 0xC0A0D506U	    /* struct gdsfs_register, on a file or directory */
#define GDSFS_IOC_UNREGISTER 0xC020D507U    /* struct gdsfs_id, on a file or directory */
#define GDSFS_IOC_CANCEL 0xC020D508U	    /* struct gdsfs_id, on the transfer's descriptor */
#define GDSFS_IOC_ADVISE 0xC060D509U	    /* struct gdsfs_advise */
#define GDSFS_IOC_REPORT 0xC400D50AU	    /* struct gdsfs_report, on a file or directory */
#define GDSFS_IOC_LEND 0xC040D50BU	    /* struct gdsfs_lend */
#define GDSFS_IOC_LEND_FILES 0xE4A0D50CU    /* struct gdsfs_lend_files, on a directory */
#define GDSFS_IOC_FLUSH 0xC020D50DU	    /* struct gdsfs_span */
#define GDSFS_IOC_WRITTEN 0xC020D50EU	    /* struct gdsfs_span */
#define GDSFS_IOC_MAKE_RESIDENT 0xC080D510U /* struct gdsfs_resident */
#define GDSFS_IOC_LEND_RESIDENT 0xC080D511U /* struct gdsfs_resident */

/* Bit numbers in gdsfs_result.routes, and indexes in gdsfs_counts.route_bytes. */
enum gdsfs_route {
	GDSFS_ROUTE_DMA = 0,	  /* libcufile, storage to GPU */
	GDSFS_ROUTE_PINNED = 1,	  /* the GPU reads the page cache in place */
	GDSFS_ROUTE_STAGED = 2,	  /* buffered I/O */
	GDSFS_ROUTE_DIRECT = 3,	  /* O_DIRECT */
	GDSFS_ROUTE_RESIDENT = 4, /* a copy within the GPU */
};

/* Why a transfer did not take a better way. Later versions may add values. */
enum gdsfs_reason {
	GDSFS_REASON_NONE = 0,
	GDSFS_REASON_NO_GPUDIRECT = 1,		/* neither nvidia-fs nor P2PDMA */
	GDSFS_REASON_HOST_BUFFER = 2,		/* dma is for GPU memory */
	GDSFS_REASON_NOT_MOUNTED = 3,		/* the file is not on a gdsfs mount */
	GDSFS_REASON_DMA_UNSUITED = 4,		/* such as an append, or managed memory */
	GDSFS_REASON_NO_CUFILE = 5,		/* libcufile is missing, or is a stub */
	GDSFS_REASON_CUFILE_DRIVER = 6,		/* cuFileDriverOpen failed */
	GDSFS_REASON_CUFILE_FILE = 7,		/* libcufile refused this file */
	GDSFS_REASON_CUFILE_IO = 8,		/* a libcufile transfer failed */
	GDSFS_REASON_CUFILE_WRONG_BYTES = 9,	/* its bytes differed from pread's */
	GDSFS_REASON_CUFILE_CRASHED = 10,	/* it crashed or hung a worker */
	GDSFS_REASON_NO_DIRECT_IO = 11,		/* the filesystem has no O_DIRECT */
	GDSFS_REASON_NO_IO_URING = 12,		/* io_uring is refused: threads do its work */
	GDSFS_REASON_NO_PINNED_MEMORY = 13,	/* the driver refused to pin host memory */
	GDSFS_REASON_PIN_STALE = 14,		/* pinned pages no longer were the file's */
	GDSFS_REASON_SMALL_REQUEST = 15,	/* quicker in process */
	GDSFS_REASON_UNSHAREABLE = 16,		/* the memory cannot be given to the worker */
	GDSFS_REASON_WORKER_STARTING = 17,	/* in process meanwhile */
	GDSFS_REASON_WORKER_UNAVAILABLE = 18,	/* it died, is at a limit, or is another version */
	GDSFS_REASON_NO_DRIVER = 19,		/* libcuda is missing, or does not start */
	GDSFS_REASON_NO_SUCH_GPU = 20,		/* the worker does not see this GPU */
	GDSFS_REASON_NO_CONTEXT = 21,		/* the GPU is full or exclusive to one process */
	GDSFS_REASON_DRIVER_ERROR = 22,		/* a CUDA call failed */
	GDSFS_REASON_DMA_BOUNCED = 23,		/* dma went through libcufile's own GPU buffers */
	GDSFS_REASON_CUFILE_POSIX = 24,		/* libcufile would have used POSIX I/O */
	GDSFS_REASON_NO_READ_ONLY_PINNING = 25, /* this GPU cannot pin read-only memory */
};

/* Features offered, in gdsfs_query.features. */
#define GDSFS_FEATURE_READ 0x01U
#define GDSFS_FEATURE_WRITE 0x02U /* absent on a read-only mount */
#define GDSFS_FEATURE_BATCH 0x04U
#define GDSFS_FEATURE_FILES 0x08U
#define GDSFS_FEATURE_REGISTER 0x10U
#define GDSFS_FEATURE_ADVISE 0x20U
#define GDSFS_FEATURE_REPORT 0x40U
#define GDSFS_FEATURE_CANCEL 0x80U
#define GDSFS_FEATURE_PASSTHROUGH 0x100U /* plain I/O on this descriptor bypasses the daemon */
#define GDSFS_FEATURE_IMMUTABLE 0x200U	 /* the mount takes it that its files never change */
#define GDSFS_FEATURE_LEND 0x400U	 /* the four ioctls of lending */
#define GDSFS_FEATURE_COUNT_ROUTES 0x800U
#define GDSFS_FEATURE_RESIDENT 0x1000U	 /* the two ioctls of resident copies */
#define GDSFS_FEATURE_HAS_COPIES 0x2000U /* there is a resident copy of some file just now */

/*
 * Flags for open(2), from <fcntl.h>. Plain reads of such a descriptor skip the mount's own page
 * cache but not the backing file's, so they see every change made behind the mount at once, and
 * need no alignment. Of use only without GDSFS_FEATURE_PASSTHROUGH.
 */
#define GDSFS_OPEN_FRESH (O_DIRECT | O_ASYNC)

/*
 * A write by ioctl raises no inotify event. After one, fallocate(fd, FALLOC_FL_KEEP_SIZE,
 * GDSFS_NOTIFY_OFFSET, 1) raises IN_MODIFY, and does nothing else.
 */
#define GDSFS_NOTIFY_OFFSET (INT64_MAX - 1)

/* Flags asked of a transfer. With neither engine flag, the mount's setting holds. */
#define GDSFS_ENGINE_DMA 0x01U	  /* fail with the reason unless GPUDirect Storage does it */
#define GDSFS_ENGINE_COMPAT 0x02U /* never call libcufile */
#define GDSFS_ENGINE_AUTO 0x04U	  /* fall back, even on a mount with engine=dma */
#define GDSFS_DURABLE 0x08U	  /* writes: on stable storage before the reply */
#define GDSFS_APPEND 0x10U	  /* writes: as if the file had been opened with O_APPEND */
#define GDSFS_NO_WAIT 0x20U	  /* start the worker if need be, but do not wait for it */

enum gdsfs_buffer_kind {
	GDSFS_BUFFER_CUDA_IPC = 1,   /* uses gpu_uuid and ipc_handle */
	GDSFS_BUFFER_MEMFD = 2,	     /* uses fd */
	GDSFS_BUFFER_REGISTERED = 3, /* uses id */
};

struct gdsfs_buffer {
	uint32_t kind;
	int32_t fd;	 /* a memfd of the calling process, with F_SEAL_SHRINK */
	uint64_t id;	 /* from GDSFS_IOC_REGISTER */
	uint64_t offset; /* from the start of the allocation, memfd or registered range */
	uint8_t gpu_uuid[16];
	uint8_t ipc_handle[64]; /* a CUipcMemHandle, which names a whole allocation */
	uint64_t reserved[3];
};

/* The stages of a transfer overlap, so its times may add up to more than it took. */
struct gdsfs_result {
	uint64_t bytes;	 /* moved; for one range, counted from its start with no gap */
	int32_t error;	 /* 0, or a positive errno: in a batch, that of the first failed entry */
	uint32_t routes; /* 1 << enum gdsfs_route, for each one taken */
	uint32_t reason; /* enum gdsfs_reason */
	uint32_t in_process; /* set by libgdsfs if its own engine moved any of the bytes */
	uint64_t queued_ns;  /* waiting for the worker, the import or staging memory */
	uint64_t storage_ns; /* with file I/O in flight */
	uint64_t copy_ns;    /* with copies in flight */
	/*
	 * From an ioctl with GDSFS_FEATURE_COUNT_ROUTES: the bytes of the lowest and the next route
	 * taken, unless that is the last, which has the rest. Otherwise 0.
	 */
	uint64_t reserved[2];
};

/* What every transfer starts with. */
struct gdsfs_head {
	struct gdsfs_buffer buffer;
	uint32_t flags;
	uint32_t reserved;
	uint64_t tag;		    /* the caller's name for GDSFS_IOC_CANCEL, or 0 */
	struct gdsfs_result result; /* out */
};

struct gdsfs_transfer {
	struct gdsfs_head head;
	uint64_t file_offset;
	uint64_t length;
	uint64_t reserved[4];
};

struct gdsfs_range {
	uint64_t file_offset;
	uint64_t buffer_offset; /* added to head.buffer.offset */
	uint64_t length;
	uint64_t bytes; /* out */
	int32_t error;	/* out */
	uint32_t reserved;
};

#define GDSFS_BATCH_MAX 400

/* Ranges move in no set order, and each has its own result, a malformed one too. */
struct gdsfs_batch {
	struct gdsfs_head head;
	uint32_t count;
	uint32_t reserved0;
	uint64_t reserved[5];
	struct gdsfs_range ranges[GDSFS_BATCH_MAX];
};

struct gdsfs_named_range {
	struct gdsfs_range range;
	uint64_t file_size;   /* out */
	uint32_t name_offset; /* of a NUL-terminated path in gdsfs_files.names */
	uint32_t reserved;
};

#define GDSFS_FILES_MAX 128
#define GDSFS_NAMES_SIZE 8832

/* Paths are relative to the directory, and one that leads out of it gets EXDEV. */
struct gdsfs_files {
	struct gdsfs_head head;
	uint32_t count;
	uint32_t reserved0;
	uint64_t reserved[5];
	struct gdsfs_named_range files[GDSFS_FILES_MAX];
	char names[GDSFS_NAMES_SIZE];
};

/*
 * Keeps `length` bytes from buffer.offset imported, until they are unregistered, the descriptor
 * of this ioctl is closed, the process ends or the worker dies. The id serves every file of the
 * mount, for the same user.
 */
struct gdsfs_register {
	struct gdsfs_buffer buffer;
	uint64_t length;
	uint32_t flags; /* GDSFS_NO_WAIT */
	uint32_t reserved0;
	uint64_t id; /* out */
	uint64_t reserved;
};

/* A buffer id to unregister, or a tag whose transfers are to stop. ENOENT if there is none. */
struct gdsfs_id {
	uint64_t id;
	uint64_t reserved[3];
};

enum gdsfs_advice {
	GDSFS_ADVISE_PREFETCH = 1, /* start reading the range into the page cache */
	GDSFS_ADVISE_PIN = 2,	   /* load the range, and keep it in RAM until unpinned */
	GDSFS_ADVISE_PIN_GPU = 3,  /* the same, and keep it registered with the GPU gpu_uuid */
	GDSFS_ADVISE_UNPIN = 4,	   /* drop the user's pins that touch the range */
	GDSFS_ADVISE_CACHED = 5,   /* only estimate how much of the range is cached */
};

struct gdsfs_advise {
	uint32_t advice;
	uint32_t flags; /* none yet */
	uint64_t offset;
	uint64_t length; /* 0 means to the end of the file */
	uint8_t gpu_uuid[16];
	uint64_t bytes; /* out: that the advice covered, or that are cached */
	uint32_t route; /* out, for GDSFS_ADVISE_CACHED: the one that most of a read would take */
	uint32_t reserved0;
	uint64_t reserved[5];
};

/* Every field is out, but for the reserved ones. */
struct gdsfs_query {
	uint32_t magic;
	uint32_t abi_version;
	uint64_t features;
	uint64_t mount_id;	/* random, and the same for as long as the mount lasts */
	uint32_t engine;	/* the mount's setting, as a GDSFS_ENGINE_ flag */
	int32_t worker_pid;	/* the caller's worker in pid_namespace, or 0 if none runs */
	uint64_t pid_namespace; /* the inode number of the daemon's /proc/self/ns/pid */
	char version[24];	/* the daemon's release */
	uint32_t gpu_reason;	/* GDSFS_REASON_NO_DRIVER if workers have found none, else 0 */
	uint32_t reserved0;
	uint64_t reserved[7];
};

/*
 * Lending: the mount sends descriptors of backing files, which the caller then reads by itself.
 * They come as SCM_RIGHTS in one message, which waits in the caller's socket when the ioctl
 * returns. The mount never reads from the socket. If the caller is not the mount's owner, it shuts
 * that end for receiving, and keeps it until the message is received. Further errors:
 *
 *   EOPNOTSUPP   lend=no, or this loan would give a right that the caller lacks on the mount
 *   EACCES       the caller may not open the file now
 *   ESRCH        the mount cannot reach the socket
 *   ENOTSOCK     it is not a socket as described here, or has descriptors to receive
 *   EBUSY        an earlier message has yet to be received
 */
struct gdsfs_socket {
	/* One end of a SOCK_SEQPACKET pair that this process has made. Receive from the other. */
	int32_t fd;
	uint32_t reserved;
	/*
	 * Not 0, with an `fd` of 0: the mount connects to the SOCK_SEQPACKET socket that listens at
	 * the abstract address GDSFS_SOCKET_FORMAT. It is for the mount's own user, after ESRCH.
	 */
	uint64_t name;
};

#define GDSFS_SOCKET_FORMAT "gdsfs-%016llx"

enum gdsfs_loan_kind {
	GDSFS_LOAN_READ = 1,  /* two descriptors: the file, read-only, and the mount's hints */
	GDSFS_LOAN_WRITE = 2, /* one: the file, write-only. GDSFS_IOC_WRITTEN follows each write */
};

#define GDSFS_LOAN_NO_DIRECT_IO 0x01U /* the mount has direct_io=no */

struct gdsfs_lend {
	struct gdsfs_socket socket;
	uint32_t kind;
	uint32_t flags; /* out: GDSFS_LOAN_ flags */
	uint32_t hint;	/* out: the file's index in the hints */
	uint32_t reserved0;
	uint64_t reserved[4];
};

#define GDSFS_HINT_COUNT 1024

/*
 * The hints are a memfd of GDSFS_HINT_COUNT of these, to be mapped shared and read-only. Several
 * files share each, so only a count of 0 is certain.
 */
struct gdsfs_hint {
	/* Stores to a shared mapping may be missing from the backing file: GDSFS_IOC_FLUSH first.
	 */
	uint32_t stores;
	/* A worker has some of the file pinned: GDSFS_ADVISE_CACHED tells whether it is of use. */
	uint32_t pins;
	/* Goes up by one whenever a resident copy comes or goes. It never goes down. */
	uint32_t copy_changes;
	uint32_t reserved;
};

/*
 * Lends files by name, as GDSFS_IOC_READ_FILES would open them, with their stores flushed. There is
 * one read-only descriptor for each entry without an error, in order. Open the others as usual.
 */
struct gdsfs_lend_files {
	struct gdsfs_socket socket;
	uint32_t count;
	uint32_t flags; /* out: GDSFS_LOAN_ flags */
	uint64_t reserved;
	int32_t errors[GDSFS_FILES_MAX]; /* out */
	char names[GDSFS_NAMES_SIZE];	 /* one after another, each with its NUL */
};

/* Bytes of a lent file that are about to be read, or have been written. */
struct gdsfs_span {
	uint64_t offset;
	uint64_t length; /* 0 means to the end of the file */
	uint64_t reserved[2];
};

#define GDSFS_RESIDENT_ALIGNMENT 256
/* For lending: this is no hit, since GDSFS_IOC_REPORT will tell of the reads. */
#define GDSFS_RESIDENT_REPORTS 0x01U

/*
 * A resident copy is a whole file in the memory of one GPU, for the caller's user alone. It lasts
 * until GDSFS_ADVISE_UNPIN, `gdsfs release`, a change of the file or the end of the mount.
 *
 * GDSFS_IOC_MAKE_RESIDENT returns when the copy exists. Further errors:
 *
 *   EINPROGRESS  another request is making it: ask again
 *   EDQUOT       it does not fit in resident_budget
 *   ENOMEM       it does not fit on the GPU
 *   EMFILE       the mount or the user has too many copies
 *   ETXTBSY      the file is open for writing
 *   EBUSY        it was changed or unpinned meanwhile
 *   EPERM        the mount could not notice a change of it
 *   ENODATA      it is empty
 *
 * GDSFS_IOC_LEND_RESIDENT sends one descriptor as a loan is sent, or fails with ENOENT or
 * EINPROGRESS. Give it to cuMemImportFromShareableHandle, and map `memory_size` bytes read-only.
 */
struct gdsfs_resident {
	struct gdsfs_socket socket; /* for lending */
	uint8_t gpu_uuid[16];
	uint32_t flags;
	uint32_t reserved0;
	uint64_t tag;		 /* for making: the name for GDSFS_IOC_CANCEL, or 0 */
	uint64_t aligned_offset; /* for making: this byte of the file gets an aligned address */
	uint64_t id;		 /* out: no other copy of this mount ever has it */
	uint64_t memory_size;	 /* out */
	uint64_t memory_offset;	 /* out: of the file's first byte */
	uint64_t file_size;	 /* out */
	uint64_t reserved[5];
};

#define GDSFS_ROUTE_SLOTS 8
#define GDSFS_REASON_SLOTS 32
#define GDSFS_LATENCY_BUCKETS 24

/* Sums over transfers in one direction. */
struct gdsfs_counts {
	uint64_t requests;
	uint64_t errors;
	uint64_t route_requests[GDSFS_ROUTE_SLOTS];
	uint64_t route_bytes[GDSFS_ROUTE_SLOTS];
	uint64_t queued_ns;
	uint64_t storage_ns;
	uint64_t copy_ns;
	uint64_t total_ns;
	/* Bucket i counts requests of up to 2^i microseconds; the last one, all longer ones. */
	uint64_t latency[GDSFS_LATENCY_BUCKETS];
};

/* What libgdsfs has done in process on this descriptor since its last report. */
struct gdsfs_report {
	struct gdsfs_counts reads;
	struct gdsfs_counts writes;
	uint64_t reasons[GDSFS_REASON_SLOTS]; /* requests, by enum gdsfs_reason */
	uint8_t gpu_uuid[16];		      /* zero for host memory */
	uint64_t reserved[2];		      /* but for GDSFS_REPORT_MAPPED */
};

/* The index in gdsfs_report.reserved of the bytes read for copies from mapped files. */
#define GDSFS_REPORT_MAPPED 0

#endif
