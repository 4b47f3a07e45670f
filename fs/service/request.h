/* A request that is answered later, from its arrival to its reply. */
#ifndef GDSFS_SERVICE_REQUEST_H
#define GDSFS_SERVICE_REQUEST_H

#include "engine/base/identity.h"
#include "engine/base/message.h"
#include "fs/service/payload.h"
#include "fs/service/service.h"
#include "fs/tree/caller.h"

#include <errno.h>

enum origin {
	FROM_IOCTL,
	FROM_GETXATTR,
	FROM_SETXATTR,
	FROM_DAEMON, /* nobody waits for it */
};

/* One thread owns it at a time, but while a worker has it: then the service's lock guards it. */
struct request {
	struct transfers *service;
	enum origin origin;
	fuse_req_t fuse;
	struct call *call;
	fuse_ino_t inode;
	const struct handle *handle; /* of an ioctl */
	unsigned int command;
	struct caller caller;
	struct user *user;
	char *cgroup; /* with worker_per_cgroup */
	uint64_t started_ns;
	struct errand errand;

	/* What goes to the worker. The descriptors are closed once it is sent. */
	union daemon_message message;
	size_t message_size;
	int fds[MESSAGE_FDS_MAX];
	unsigned int fd_count;
	unsigned int fd_allowance; /* taken from its user's share */
	bool keeps_fds;		   /* until the worker has answered */
	/* Called without the lock, with the worker's checked reply, or with NULL and why none came.
	 */
	void (*answered)(struct request *request, const struct reply_message *reply, int error);

	/* With a worker. */
	struct worker *worker;
	uint64_t tag;
	int stop; /* the error with which it is to be stopped */
	bool sent, stop_sent;
	int reply_fd;	     /* that came with the reply to a fill, or -1 */
	bool lost_to_cufile; /* its worker died with libcufile loaded */
	TAILQ_ENTRY(request) link;

	/* Of a transfer. */
	bool to_end_of_file; /* an xattr gave no length */
	bool replayed;
	bool gpu_answers; /* of a pin: the worker has been seen to have its GPU */
	uint8_t gpu_uuid[UUID_SIZE];
	uint16_t entry_of_range[GDSFS_BATCH_MAX];
	struct history_file read_files[GDSFS_FILES_MAX];
	struct change change; /* of a write, once it has begun */
	int refusal;
	struct outcome outcome;
	struct file_key filled_file; /* of a fill */

	union payload payload;
};

TAILQ_HEAD(request_list, request);

/* The daemon's lack of descriptors is no fault of the caller's, and passes. */
static inline int as_passing(int error)
{
	return error == -EMFILE || error == -ENFILE ? -EAGAIN : error;
}

/* As deliveries_send, to the caller. */
static inline int request_lend(struct request *request, int *socket, const int *fds,
			       unsigned int count)
{
	return deliveries_send(&request->service->deliveries, request->caller.uid, socket, fds,
			       count);
}

/* If it fails, it has replied, and returns NULL. It counts towards the caller's limit. */
struct request *request_create(fuse_req_t fuse, enum origin origin, unsigned int command,
			       fuse_ino_t inode, const struct handle *handle);
/* A request of the daemon's own, which is freed when it is answered. NULL without memory. */
struct request *request_create_internal(struct transfers *service, enum message_kind kind,
					size_t message_size);
void request_set_message(struct request *request, enum message_kind kind, size_t size);
/* Sets fd_allowance to `wanted`, or to what is left of the user's share. */
void request_reserve_fds(struct request *request, unsigned int wanted);
/* Reserves those of a file and a memfd, or returns -EAGAIN. The mount's owner needs no share. */
int request_reserve_own_fds(struct request *request);
/* Closing may wait on a remote filesystem, so it is done apart: by `close_fds` or by an errand. */
void request_take_fds(struct request *request, struct received_fds *taken);
void request_close_fds(struct request *request);
void request_close_fds_later(struct request *request);

/* Replies with the payload, or with `error` if that is set, and frees the request. */
void request_finish(struct request *request, int error);
/* The same for a request that cannot fail but whole; fit to be its `answered`. */
void request_finish_plainly(struct request *request, const struct reply_message *reply, int error);
/* Replies with an error to what never became a request. */
void refuse(fuse_req_t fuse, int error);

#endif
