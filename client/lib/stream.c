/* Puts transfers on a CUDA stream: as one callback where a mount or the CPU does all the work. */
#include "client/lib/stream.h"

#include "client/lib/account.h"

#include <stdlib.h>

#define MOVERS 8

static void free_streams(struct streams *streams)
{
	if (streams) {
		thread_pool_destroy(streams->movers);
		relays_destroy(streams);
		engine_destroy(streams->engine);
	}
	free(streams);
}

/* Counts one more pending operation. Returns false without memory. */
static bool join_streams(struct state *state)
{
	struct streams *streams;
	bool joined;

	pthread_mutex_lock(&state->lock);
	if (!state->streams && (streams = calloc(1, sizeof(*streams)))) {
		struct tuning tuning = settings_tuning(&state->context->settings);

		streams->engine = engine_create(&tuning, NULL, NULL);
		streams->movers = thread_pool_create("gdsfs-stream", MOVERS);
		if (streams->engine && streams->movers)
			state->streams = streams;
		else
			free_streams(streams);
	}
	joined = state->streams;
	if (joined)
		state->streams->pending++;
	pthread_mutex_unlock(&state->lock);
	return joined;
}

static void leave_streams(struct state *state, struct operation *captured)
{
	pthread_mutex_lock(&state->lock);
	if (captured)
		SLIST_INSERT_HEAD(&state->streams->captured, captured, link);
	state->streams->pending--;
	pthread_cond_broadcast(&state->changed);
	pthread_mutex_unlock(&state->lock);
}

static void free_operation(struct operation *operation)
{
	if (operation->hooks.release)
		operation->hooks.release(operation->hooks.argument);
	registration_put(operation->registration);
	file_drop(operation->state, operation->io.file);
	free(operation);
}

void operation_release(struct operation *operation)
{
	struct state *state = operation->state;

	free_operation(operation);
	leave_streams(state, NULL);
}

void streams_destroy(struct state *state)
{
	struct streams *streams = state->streams;

	if (!streams)
		return;
	pthread_mutex_lock(&state->lock);
	while (streams->pending)
		pthread_cond_wait(&state->changed, &state->lock);
	pthread_mutex_unlock(&state->lock);
	while (!SLIST_EMPTY(&streams->captured)) {
		struct operation *operation = SLIST_FIRST(&streams->captured);

		SLIST_REMOVE_HEAD(&streams->captured, link);
		free_operation(operation);
	}
	free_streams(streams);
}

void execution_start(struct execution *execution, const struct operation *operation)
{
	struct gdsfs_io *io = &execution->io;
	int error = 0;

	*execution = (struct execution){
		operation, operation->io, {.reasons = operation->reasons}, now_ns()};
	if (operation->hooks.start)
		error = operation->hooks.start(operation->hooks.argument, &io->length, &io->offset);
	if (!error && io->length > operation->io.length)
		error = -EINVAL;
	if (!error && range_overflows(io->offset, io->length))
		error = -EOVERFLOW;
	execution->outcome.error = error;
}

static void move(struct execution *execution, struct part *part, struct gdsfs_io *io)
{
	const struct operation *operation = execution->operation;

	part->state = operation->state;
	part->file = io->file;
	part->ios = &io;
	part->count = 1;
	part->write = operation->write;
	part->is_step = true;
	io->bytes = 0;
	io->error = EINPROGRESS;
	part_run(part);
	part->ios = NULL;
	part->outcome.error = -io->error;
	outcome_merge(&execution->outcome, &part->outcome);
}

void execution_move_on_host(struct execution *execution, struct gdsfs_io *io, uint32_t flags)
{
	const struct memory host = {
		.device = engine_host(execution->operation->state->streams->engine)};

	move(execution,
	     &(struct part){.flags = (flags & (GDSFS_DURABLE | GDSFS_APPEND)) | GDSFS_IN_PROCESS,
			    .memory = &host},
	     io);
}

void execution_finish(struct execution *execution)
{
	const struct operation *operation = execution->operation;
	const struct outcome *outcome = &execution->outcome;
	bool here = !operation->registration;
	struct gdsfs_result result;

	outcome_to_result(outcome, &result);
	result.in_process = here;
	if (here)
		account_job(operation->io.file, operation->memory.device->uuid, operation->write,
			    outcome, execution->started_ns);
	account_call(operation->state,
		     &(struct call_record){&operation->io, 1, operation->write, outcome,
					   here ? result.bytes : 0, here, execution->started_ns});
	if (operation->hooks.finish)
		operation->hooks.finish(operation->hooks.argument, &result);
}

static void execute(const struct operation *operation, CUresult stream_status)
{
	struct execution execution;

	execution_start(&execution, operation);
	if (stream_status != CUDA_SUCCESS) {
		execution.outcome.error = -EIO;
		outcome_note(&execution.outcome, GDSFS_REASON_DRIVER_ERROR);
	}
	if (!execution.outcome.error && operation->registration)
		move(&execution,
		     &(struct part){.flags = operation->flags | GDSFS_VIA_MOUNT,
				    .try_mount = true,
				    .registration = operation->registration},
		     &execution.io);
	else if (!execution.outcome.error)
		execution_move_on_host(&execution, &execution.io, operation->flags);
	execution_finish(&execution);
}

static void replay(void *operation)
{
	execute(operation, CUDA_SUCCESS);
}

/* Unlike a host function, a callback is called even after an error in the context. */
static void run_once(CUstream stream, CUresult status, void *operation)
{
	(void)stream;
	execute(operation, status);
	operation_release(operation);
}

/*
 * A callback cannot fall back, so it uses the mount only for a buffer that the mount has taken.
 * Returns why not, if not.
 */
static enum gdsfs_reason try_mount(struct operation *operation, bool must)
{
	const struct gdsfs_io *io = &operation->io;
	struct registration *registration;
	uint64_t id;
	int error;

	if (!has_feature(io->file, GDSFS_FEATURE_REGISTER))
		return GDSFS_REASON_NOT_MOUNTED;
	if (operation->flags & GDSFS_IN_PROCESS)
		return GDSFS_REASON_NONE;
	if (!must && io->length < mount_threshold(operation->state, io->file, true))
		return GDSFS_REASON_SMALL_REQUEST;
	registration = registry_find(operation->state, &operation->memory, (uintptr_t)io->buffer,
				     io->length);
	if (!registration)
		return operation->memory.shareable ? GDSFS_REASON_NONE : GDSFS_REASON_UNSHAREABLE;
	error = registration_id(operation->state, registration, io->file, must, 0, &id);
	if (error)
		registration_put(registration);
	else
		operation->registration = registration;
	return reason_of_refusal(io->file, error);
}

static int choose_way(struct operation *operation, bool captured)
{
	bool must = captured ||
		    (operation->io.length && needs_mount(operation->io.file, operation->flags));
	enum gdsfs_reason reason = try_mount(operation, must);

	if (reason != GDSFS_REASON_NONE)
		operation->reasons = UINT64_C(1) << reason;
	if (!must || operation->registration)
		return 0;
	return fail(-EOPNOTSUPP, "%s needs a buffer that is registered with the file's mount: %s",
		    captured ? "capture in a graph" : "a stream-ordered transfer by the mount",
		    reason ? reason_text(reason) : "call gdsfs_buffer_register first");
}

/* The buffer's context is current, if it has one. If it returns 0, the operation is gone. */
static int enqueue(struct operation *operation, CUstream stream)
{
	/* Ordinary host memory may belong to a process that has no driver, or no context. */
	bool ordered = operation->memory.gpu || (cuda_attach() && stream_exists(stream));
	int captured = ordered ? stream_is_captured(stream) : 0;
	int error = captured < 0 ? captured : choose_way(operation, captured);

	if (error)
		return error;
	if (!ordered) {
		run_once(stream, CUDA_SUCCESS, operation);
		return 0;
	}
	if (captured) {
		error = cuda_errno(CUDA(cuLaunchHostFunc, stream, replay, operation));
		if (!error)
			leave_streams(operation->state, operation);
		return error;
	}
	if (operation->registration || operation->memory.ordinal == GDSFS_HOST)
		return cuda_errno(CUDA(cuStreamAddCallback, stream, run_once, operation, 0));
	return relay_enqueue(operation, stream);
}

static int check_and_enqueue(struct operation *operation, CUstream stream)
{
	struct engine *engine = operation->state->streams->engine;
	const struct gdsfs_io *io = &operation->io;
	CUstreamCaptureMode saved;
	struct device *gpu;
	int error = complete_flags(operation->state, operation->write, &operation->flags);

	if (!error)
		error = file_check_access(io->file, operation->write);
	if (!error && (range_overflows(io->offset, io->length) ||
		       range_overflows((uintptr_t)io->buffer, io->length)))
		error = -EOVERFLOW;
	if (!error)
		error = memory_describe(operation->state, engine, (uintptr_t)io->buffer, io->length,
					&operation->memory);
	if (error)
		return error;
	gpu = operation->memory.gpu ? operation->memory.gpu : engine_host(engine);
	error = device_enter(gpu, &saved);
	if (!error) {
		error = enqueue(operation, stream);
		device_leave(gpu, saved);
	}
	return error;
}

static int submit(const struct gdsfs_io *io, bool write, void *stream, uint32_t flags,
		  const struct gdsfs_stream_hooks *hooks)
{
	struct state *state = state_of(io->file->context);
	struct operation *operation = state ? malloc(sizeof(*operation)) : NULL;
	int error;

	clear_error_text();
	if (!operation || !join_streams(state)) {
		free(operation);
		return -ENOMEM;
	}
	*operation = (struct operation){state, *io, write, .flags = flags};
	if (hooks)
		operation->hooks = *hooks;
	file_adopt(state, io->file);
	file_hold(io->file);
	error = check_and_enqueue(operation, stream);
	if (error) {
		operation->hooks.release = NULL;
		operation_release(operation);
	}
	return error;
}

int gdsfs_stream_read_hooked(struct gdsfs_file *file, void *buffer, uint64_t length,
			     uint64_t offset, void *stream, uint32_t flags,
			     const struct gdsfs_stream_hooks *hooks)
{
	const struct gdsfs_io io = {
		.file = file, .buffer = buffer, .length = length, .offset = offset};

	return submit(&io, false, stream, flags, hooks);
}

int gdsfs_stream_write_hooked(struct gdsfs_file *file, const void *buffer, uint64_t length,
			      uint64_t offset, void *stream, uint32_t flags,
			      const struct gdsfs_stream_hooks *hooks)
{
	const struct gdsfs_io io = {
		.file = file, .buffer = (void *)buffer, .length = length, .offset = offset};

	return submit(&io, true, stream, flags, hooks);
}

/* The error is stored last, so a thread that polls it then finds the rest. */
static void set_status(void *argument, const struct gdsfs_result *result)
{
	struct gdsfs_result *status = argument;

	status->bytes = result->bytes;
	status->routes = result->routes;
	status->reason = result->reason;
	status->in_process = result->in_process;
	status->queued_ns = result->queued_ns;
	status->storage_ns = result->storage_ns;
	status->copy_ns = result->copy_ns;
	__atomic_store_n(&status->error, result->error, __ATOMIC_RELEASE);
}

static int submit_with_status(const struct gdsfs_io *io, bool write, void *stream, uint32_t flags,
			      struct gdsfs_result *status)
{
	int error;

	if (!status)
		return submit(io, write, stream, flags, NULL);
	*status = (struct gdsfs_result){.error = EINPROGRESS};
	error = submit(io, write, stream, flags,
		       &(struct gdsfs_stream_hooks){.finish = set_status, .argument = status});
	if (error)
		status->error = -error;
	return error;
}

int gdsfs_stream_read(struct gdsfs_file *file, void *buffer, uint64_t length, uint64_t offset,
		      void *stream, uint32_t flags, struct gdsfs_result *status)
{
	const struct gdsfs_io io = {
		.file = file, .buffer = buffer, .length = length, .offset = offset};

	return submit_with_status(&io, false, stream, flags, status);
}

int gdsfs_stream_write(struct gdsfs_file *file, const void *buffer, uint64_t length,
		       uint64_t offset, void *stream, uint32_t flags, struct gdsfs_result *status)
{
	const struct gdsfs_io io = {
		.file = file, .buffer = (void *)buffer, .length = length, .offset = offset};

	return submit_with_status(&io, true, stream, flags, status);
}
