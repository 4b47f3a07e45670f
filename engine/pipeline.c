/*
 * Runs one job. Its route takes each chunk through some steps, such as a read and then the copy.
 * Many chunks are in flight, so the steps overlap.
 */
#include "engine/copy.h"
#include "engine/cuda/trace.h"
#include "engine/survey.h"
#include "engine/write.h"

#include <errno.h>

/* The driver has no descriptor to poll, so copies are looked at this often while I/O is out. */
#define COPY_POLL_NS (100 * NS_PER_US)
#define IDLE_POLL_NS (100 * NS_PER_MS)
/* Chunks are started this many at a time, between looks at those in flight. */
#define FEED_BURST 16
/* So many threads fill the link without the job's own. */
#define AMPLE_THREADS 12

static void begin_step(struct pipeline *pipeline, struct chunk *chunk)
{
	struct stage_clock *clock = &pipeline->clocks[chunk->step->stage];

	if (clock->chunks++ == 0)
		clock->since_ns = now_ns();
	chunk->step->begin(chunk);
}

static void end_step(struct pipeline *pipeline, struct chunk *chunk)
{
	enum stage stage = chunk->step++->stage;
	struct stage_clock *clock = &pipeline->clocks[stage];
	struct outcome *outcome = &pipeline->job->outcome;

	if (--clock->chunks == 0)
		*(stage == STAGE_COPY ? &outcome->copy_ns : &outcome->storage_ns) +=
			now_ns() - clock->since_ns;
}

static void discard(struct pipeline *pipeline, struct chunk *chunk)
{
	chunk_release(chunk);
	job_resources_recycle(pipeline->resources, chunk);
}

static void retire(struct pipeline *pipeline, struct chunk *chunk)
{
	if (chunk->route->retire)
		chunk->route->retire(pipeline, chunk);
	pipeline->job->outcome.route_bytes[chunk->counts_as] += plan_settle(&chunk->plan);
	pipeline->in_flight--;
	discard(pipeline, chunk);
}

/* Takes each finished chunk to its next step. Returns whether there was any. */
static bool advance(struct pipeline *pipeline)
{
	bool any = !TAILQ_EMPTY(&pipeline->finished);
	struct chunk *chunk;

	while ((chunk = TAILQ_FIRST(&pipeline->finished))) {
		TAILQ_REMOVE(&pipeline->finished, chunk, link);
		end_step(pipeline, chunk);
		/* A read goes on with the bytes that it has. A write whose copy failed has none. */
		if (chunk->step->begin && !(pipeline->job->write && chunk->plan.pieces[0].error))
			begin_step(pipeline, chunk);
		else
			retire(pipeline, chunk);
	}
	return any;
}

/* Returns 0, -EAGAIN if the pipeline is full, or an error. */
static int start_chunk(struct pipeline *pipeline)
{
	struct chunk *chunk;
	int error;

	if (write_must_drain(pipeline) && pipeline->in_flight)
		return -EAGAIN;
	chunk = job_resources_new_chunk(pipeline->resources);
	if (!chunk)
		return pipeline->in_flight ? -EAGAIN : -ENOMEM;
	chunk->pipeline = pipeline;
	chunk->route = route_choose(pipeline);
	chunk->counts_as = chunk->route->id;
	chunk->position = pipeline->planner.position;
	chunk->waits = next_is_uncached(pipeline);
	error = chunk->route->start(pipeline, chunk);
	if (!chunk->plan.count) {
		discard(pipeline, chunk);
		return error;
	}
	pipeline->begun = true;
	pipeline->in_flight++;
	begin_step(pipeline, chunk);
	return 0;
}

/* Returns whether it started anything. */
static bool feed(struct pipeline *pipeline)
{
	int error = 0;

	if (!planner_peek(&pipeline->planner))
		return false;
	if (pipeline->redo)
		error = -EIO;
	/* Not before the first chunk: a caller that is interrupted without end still gets on. */
	else if (pipeline->begun && pipeline->job->stop)
		error = *pipeline->job->stop;
	if (!error)
		error = start_chunk(pipeline);
	if (error && error != -EAGAIN)
		planner_abandon(&pipeline->planner, error);
	return !error;
}

/* Returns whether any chunk has finished a step. */
static bool collect(struct pipeline *pipeline)
{
	bool any;

	for (struct work *work = share_collect(pipeline->share); work; work = work->next)
		TAILQ_INSERT_HEAD(&pipeline->finished, chunk_of(work), link);
	for (const struct route *const *route = routes; *route; route++)
		if ((*route)->collect)
			(*route)->collect(pipeline);
	copy_collect(pipeline, false);
	any = advance(pipeline);
	copy_submit(pipeline);
	return advance(pipeline) || any;
}

/*
 * While the job's thread reads a large chunk, nothing is submitted. A read of 64 MiB takes 1.65 ms
 * without its help and 1.8 with it, on 16 cores of a Xeon with an H200.
 */
static bool should_help(const struct pipeline *pipeline)
{
	return !pipeline->device->context || pipeline->total <= LARGE_READ ||
	       !is_in_last_stretch(pipeline) || share_threads(pipeline->share) < AMPLE_THREADS ||
	       pipeline->total / pipeline->job->count < PIECE_MIN;
}

static void wait_for_chunks(struct pipeline *pipeline, uint64_t idle_ns)
{
	if (pipeline->in_flight == pipeline->copies.chunks)
		copy_collect(pipeline, true);
	else
		share_wait(pipeline->share, should_help(pipeline), idle_ns, pipeline->poll_fd,
			   pipeline->copies.chunks ? COPY_POLL_NS : IDLE_POLL_NS);
}

static void move_bytes(struct pipeline *pipeline)
{
	uint64_t idle_since_ns = 0;
	bool full = false;

	while (pipeline->in_flight || planner_peek(&pipeline->planner)) {
		unsigned int fed = 0;
		uint64_t now;

		/* A chunk that goes straight to its copy ends the burst, so that the link starts.
		 */
		for (unsigned int copying = pipeline->copies.chunks;
		     !full && fed < FEED_BURST && copying == pipeline->copies.chunks; fed += !full)
			full = !feed(pipeline);
		if (collect(pipeline) || fed) {
			idle_since_ns = 0;
			full = false;
			continue;
		}
		now = now_ns();
		idle_since_ns = idle_since_ns ? idle_since_ns : now;
		wait_for_chunks(pipeline, now - idle_since_ns);
		/* Another job may have made room, or this one been told to stop. */
		full = now - idle_since_ns < COPY_POLL_NS;
	}
}

static void attempt(struct pipeline *pipeline)
{
	int error = 0;

	for (const struct route *const *route = routes; *route && !error; route++)
		error = (*route)->admit ? (*route)->admit(pipeline) : 0;
	if (error)
		planner_abandon(&pipeline->planner, error);
	else if (pipeline->job->write && !pipeline->begun)
		write_prepare(pipeline);
	move_bytes(pipeline);
	for (const struct route *const *route = routes; *route; route++)
		if ((*route)->finish)
			(*route)->finish(pipeline);
}

static void execute(struct pipeline *pipeline)
{
	struct job *job = pipeline->job;

	copy_choose_stream(pipeline);
	attempt(pipeline);
	/* Reads, and writes that are not appends, give the same result a second time. */
	if (pipeline->redo) {
		pipeline->redo = false;
		pipeline->stretch_end = 0;
		planner_start(&pipeline->planner, job->ranges, job->count);
		for (uint32_t route = 0; route < ROUTE_COUNT; route++)
			job->outcome.route_bytes[route] = 0;
		attempt(pipeline);
	}
	if (job->write)
		write_finish(job);
}

static int execute_in_share(struct pipeline *pipeline)
{
	const struct job *job = pipeline->job;
	struct file_key file = {0};

	/* A job of many files counts as one of the first. */
	if (job->count)
		file = engine_file_key(job->ranges[0].file);
	pipeline->share = scheduler_join(pipeline->device->scheduler, file);
	if (!pipeline->share)
		return -ENOMEM;
	execute(pipeline);
	share_leave(pipeline->share);
	return 0;
}

static int execute_on_device(struct pipeline *pipeline)
{
	struct device *device = pipeline->device;
	CUstreamCaptureMode saved;
	int error = device_enter(device, &saved);

	if (error)
		return error;
	error = job_resources_take(&device->resources, device->context, &pipeline->resources);
	if (!error) {
		error = execute_in_share(pipeline);
		job_resources_put(&device->resources, pipeline->resources);
	}
	device_leave(device, saved);
	return error;
}

/* Chunks beyond a failure may have moved too. They are not counted, so the sums stay true. */
static void tally(struct job *job, uint64_t total)
{
	struct outcome *outcome = &job->outcome;
	uint64_t bytes = 0;

	if (outcome_bytes(outcome) == total && !job->write)
		return;
	for (size_t i = 0; i < job->count; i++) {
		bytes += job->ranges[i].bytes;
		if (!outcome->error)
			outcome->error = job->ranges[i].error;
	}
	for (uint32_t route = 0; route < ROUTE_COUNT; route++) {
		outcome->route_bytes[route] = min_u64(outcome->route_bytes[route], bytes);
		bytes -= outcome->route_bytes[route];
	}
}

void engine_run(struct device *device, struct job *job)
{
	struct pipeline pipeline = {
		.engine = device->engine,
		.device = device,
		.job = job,
		.started_ns = now_ns(),
		.finished = TAILQ_HEAD_INITIALIZER(pipeline.finished),
		.poll_fd = -1,
		.copies.ready = TAILQ_HEAD_INITIALIZER(pipeline.copies.ready),
		.copies.submitted = TAILQ_HEAD_INITIALIZER(pipeline.copies.submitted),
	};
	int error = 0;

	trace_begin(job->write ? "gdsfs write" : "gdsfs read");
	job->outcome = (struct outcome){0};
	pipeline.total = planner_start(&pipeline.planner, job->ranges, job->count);
	if (job->history && !job->write)
		error = survey(&pipeline);
	if (!error) {
		error = execute_on_device(&pipeline);
		if (error && device->context)
			outcome_note(&job->outcome, GDSFS_REASON_DRIVER_ERROR);
	}
	if (error)
		planner_abandon(&pipeline.planner, error);
	tally(job, pipeline.total);
	if (job->history && job->outcome.error)
		survey_forget_unread(job);
	trace_end();
}
