/* Checks that the caller may read the file, then finds their copy or has their worker fill one. */
#include "fs/requests/resident.h"

#include "engine/base/fd.h"
#include "fs/lending/socket.h"
#include "fs/pins/resident.h"
#include "fs/requests/backing.h"
#include "fs/workers/workers.h"

#include <fcntl.h>
#include <string.h>

static void describe_layout(struct gdsfs_resident *answer, const struct resident_layout *layout)
{
	answer->memory_size = layout->memory_size;
	answer->memory_offset = layout->offset;
	answer->file_size = layout->file_size;
}

/* As residents_find. The request gets the file's descriptor. */
static int find_copy(struct request *request, bool is_hit, struct backing_file *file)
{
	struct gdsfs_resident *asked = &request->payload.resident;
	struct resident_info info;
	int result = backing_open(request, false, file);

	if (result)
		return result == -ENOENT ? -ESTALE : result;
	request->fds[request->fd_count++] = file->fd;
	memcpy(request->gpu_uuid, asked->gpu_uuid, UUID_SIZE);
	tree_flush_stores(request->service->mount, &file->info, WHOLE_FILE);
	result = residents_find(request, &file->info, is_hit, &info);
	if (result >= 0) {
		asked->id = info.id;
		describe_layout(asked, &info.layout);
	}
	return result;
}

static int watch_file(struct request *request, int fd, struct file_watch *watch)
{
	int own = caller_reopen(request->service->mount, &request->caller, fd, O_RDONLY);

	if (own == -EACCES)
		own = fd_reopen(fd, O_RDONLY);
	return own < 0 ? as_passing(own) : file_watch_start(watch, own);
}

static struct resident_layout lay_out(uint64_t file_size, uint64_t aligned_offset)
{
	uint64_t offset = -aligned_offset % GDSFS_RESIDENT_ALIGNMENT;

	return (struct resident_layout){.memory_size = align_up(offset + file_size, RESIDENT_UNIT),
					.offset = offset,
					.file_size = file_size};
}

/* To close GPU memory takes a while, so this is not for the supervisor's thread. */
static void end_fill(struct errand *errand)
{
	struct request *request = container_of(errand, struct request, errand);
	int error;

	if (request->refusal)
		close_fd(&request->reply_fd);
	error = residents_end_fill(request, request->reply_fd);
	request->reply_fd = -1;
	request_finish(request, request->refusal ? request->refusal : error);
}

static void filled(struct request *request, const struct reply_message *reply, int error)
{
	request->refusal = reply ? reply->refusal : error;
	/* The worker's own descriptors have run out, or this process's. */
	if (!request->refusal && request->reply_fd < 0)
		request->refusal = -EAGAIN;
	call_spawn(request->call, RANK_PLAIN, &request->errand, end_fill);
}

static int begin_fill(struct request *request, int fd)
{
	struct gdsfs_resident *asked = &request->payload.resident;
	struct fill_message *message = &request->message.fill;
	struct file_watch watch;
	int error = watch_file(request, fd, &watch);

	if (error)
		return error;
	if (!watch.version.st_size) {
		file_watch_stop(&watch);
		return -ENODATA;
	}
	message->layout = lay_out((uint64_t)watch.version.st_size, asked->aligned_offset);
	error = residents_begin_fill(request, &watch, &message->layout);
	if (error)
		return error;
	describe_layout(asked, &message->layout);
	residency_inspect(&message->residency,
			  &(struct extent){fd, &watch.version, 0, message->layout.file_size});
	memcpy(message->gpu_uuid, asked->gpu_uuid, UUID_SIZE);
	request_set_message(request, MESSAGE_FILL, sizeof(*message));
	request->tag = asked->tag;
	request->reply_fd = -1;
	request->answered = filled;
	return 0;
}

void resident_make(struct request *request)
{
	struct backing_file file;
	int result = find_copy(request, false, &file);

	if (result >= 0) {
		close(result);
		request_finish(request, 0);
		return;
	}
	if (result == -ENOENT)
		result = begin_fill(request, file.fd);
	if (result)
		request_finish(request, result);
	else
		workers_submit(request);
}

static int lend(struct request *request)
{
	const struct gdsfs_resident *asked = &request->payload.resident;
	struct backing_file file;
	int socket, result;

	if (!request->service->mount->hints)
		return -EOPNOTSUPP;
	socket = lending_socket_open(&asked->socket, request->caller.process, request->caller.uid);
	if (socket < 0)
		return socket;
	result = find_copy(request, !(asked->flags & GDSFS_RESIDENT_REPORTS), &file);
	if (result >= 0) {
		request->fds[request->fd_count++] = result;
		result = request_lend(request, &socket, &result, 1);
	}
	close_fd(&socket);
	return result;
}

void resident_lend(struct request *request)
{
	request_finish(request, lend(request));
}
