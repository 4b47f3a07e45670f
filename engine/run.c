/*
 * Runs one job. Each chunk passes through two stages: a read through storage and then the copy, a
 * write the other way round. Many chunks are in flight, so the stages overlap.
 */
#include "engine/run.h"

#include "engine/cuda/trace.h"
#include "engine/pins/pins.h"

#include <errno.h>

/* The driver has no descriptor to poll, so copies are looked at this often while I/O is out. */
#define COPY_POLL_NS (100 * NS_PER_US)
#define IDLE_POLL_NS (100 * NS_PER_MS)
/* A chunk that takes longer than this was not cached after all. */
#define POLL_MAX_NS (2 * NS_PER_MS)

static void enter_stage(struct run *run, struct chunk *chunk, enum stage stage)
{
	struct stage_clock *clock = &run->clocks[stage];

	chunk->stage = stage;
	if (clock->chunks++ == 0)
		clock->since_ns = now_ns();
	if (stage == STAGE_COPY)
		copy_start(run, chunk);
	else
		chunk->route->start(run, chunk);
}

static void leave_stage(struct run *run, const struct chunk *chunk)
{
	struct stage_clock *clock = &run->clocks[chunk->stage];
	struct outcome *outcome = &run->job->outcome;

	if (--clock->chunks == 0)
		*(chunk->stage == STAGE_COPY ? &outcome->copy_ns : &outcome->storage_ns) +=
			now_ns() - clock->since_ns;
}

static void count_in_flight(struct run *run, const struct chunk *chunk, int change)
{
	run->in_flight += (unsigned int)change;
	if (!is_quick(chunk->route, chunk->waits))
		return;
	run->quick_chunks += (unsigned int)change;
	if (takes_turns(run))
		run->device->turn_chunks += (unsigned int)change;
}

/* A job that has chunks in flight must see to them before it can wait. */
static bool has_turn(struct run *run, const struct route *route)
{
	struct turn *turn = &run->device->turn;
	uint64_t asked_ns;

	if (!takes_turns(run) || !is_quick(route, next_is_uncached(run))) {
		turn_pass(turn, run);
		return true;
	}
	if (run->in_flight)
		return turn_take(turn, run, false);
	asked_ns = now_ns();
	turn_take(turn, run, true);
	run->job->outcome.queued_ns += now_ns() - asked_ns;
	return true;
}

static void discard(struct run *run, struct chunk *chunk)
{
	space_take_back(run, chunk);
	lane_recycle(run->lane, chunk);
}

static void retire(struct run *run, struct chunk *chunk)
{
	const struct route *route = chunk->route;
	enum gdsfs_route id = route == &route_dma ? dma_settle(run, chunk) : route->id;

	for (unsigned int i = 0; i < chunk->plan.count; i++) {
		piece_settle(&chunk->plan.pieces[i]);
		run->job->outcome.route_bytes[id] += chunk->plan.pieces[i].done;
	}
	if (route == &route_pinned)
		pinned_release(run, chunk);
	else if (route == &route_staged)
		pinned_offer(run, chunk);
	count_in_flight(run, chunk, -1);
	discard(run, chunk);
}

static void advance(struct run *run, struct chunk *chunk)
{
	bool write = run->job->write;

	leave_stage(run, chunk);
	if (chunk->stage == STAGE_STORAGE && !write && chunk->route->copies)
		enter_stage(run, chunk, STAGE_COPY);
	else if (chunk->stage == STAGE_COPY && write && !chunk->plan.pieces[0].error)
		enter_stage(run, chunk, STAGE_STORAGE);
	else
		retire(run, chunk);
}

/* Starts the next chunk. Returns 0, -EAGAIN if the pipeline is full, or an error. */
static int start_chunk(struct run *run)
{
	const struct route *route = pinned_has_next(run) ? &route_pinned : choose_route(run);
	struct chunk *chunk;
	int error = 0;

	if (route == &route_dma && dma_edge(run))
		route = &route_staged;
	if (!has_turn(run, route) ||
	    run->in_flight >= (write_must_drain(run) ? 1 : route->depth(run)))
		return -EAGAIN;
	chunk = lane_new_chunk(run->lane);
	if (!chunk)
		return run->in_flight ? -EAGAIN : -ENOMEM;
	chunk->run = run;
	chunk->route = route;
	chunk->waits = next_is_uncached(run);
	if (route->stages)
		error = space_give(run, chunk);
	if (!error)
		route->fill(run, chunk);
	if (!chunk->plan.count) {
		discard(run, chunk);
		return error;
	}
	run->begun = true;
	count_in_flight(run, chunk, 1);
	enter_stage(run, chunk,
		    route->copies && (run->job->write || !route->start) ? STAGE_COPY
									: STAGE_STORAGE);
	return 0;
}

/* Returns whether it started anything. */
static bool feed(struct run *run)
{
	int error = 0;

	if (!planner_peek(&run->planner))
		return false;
	if (run->redo)
		error = -EIO;
	/* Not before the first chunk: a caller that is interrupted without end still gets on. */
	else if (run->begun && run->job->stop)
		error = *run->job->stop;
	if (!error)
		error = start_chunk(run);
	if (error && error != -EAGAIN)
		planner_abandon(&run->planner, error);
	if (!planner_peek(&run->planner))
		turn_pass(&run->device->turn, run);
	return !error;
}

static bool advance_all(struct run *run, struct chunk_queue *finished)
{
	bool any = !STAILQ_EMPTY(finished);

	while (!STAILQ_EMPTY(finished)) {
		struct chunk *chunk = STAILQ_FIRST(finished);

		STAILQ_REMOVE_HEAD(finished, link);
		advance(run, chunk);
	}
	return any;
}

/* Returns whether any chunk has finished a stage. */
static bool collect(struct run *run)
{
	struct chunk_queue finished = STAILQ_HEAD_INITIALIZER(finished);
	bool any;

	lane_collect(run->lane, &finished);
	direct_collect(run, &finished);
	copy_collect(run, false, &finished);
	any = advance_all(run, &finished);
	copy_submit(run, &finished);
	return advance_all(run, &finished) || any;
}

/* A cached chunk is done sooner than a sleeping thread wakes, so a spare CPU polls for it. */
static void wait_for_chunks(struct run *run, uint64_t idle_since_ns)
{
	struct chunk_queue finished = STAILQ_HEAD_INITIALIZER(finished);

	if (run->quick_chunks && run->engine->may_poll &&
	    (takes_turns(run) || run->engine->jobs < MANY_JOBS) &&
	    now_ns() - idle_since_ns < POLL_MAX_NS) {
		sched_yield();
	} else if (run->in_flight == run->copies.chunks) {
		copy_collect(run, true, &finished);
		advance_all(run, &finished);
	} else {
		lane_sleep(run->lane, run->copies.chunks ? COPY_POLL_NS : IDLE_POLL_NS);
	}
}

static void move_bytes(struct run *run)
{
	uint64_t idle_since_ns = 0;

	while (run->in_flight || planner_peek(&run->planner)) {
		bool fed = feed(run);

		if (collect(run) || fed) {
			idle_since_ns = 0;
			continue;
		}
		if (!idle_since_ns)
			idle_since_ns = now_ns();
		wait_for_chunks(run, idle_since_ns);
	}
	turn_pass(&run->device->turn, run);
}

static bool dma_is_refused(struct run *run)
{
	struct job *job = run->job;

	for (size_t i = 0; job->dma == DMA_OR_FAIL && i < job->count; i++) {
		enum gdsfs_reason refusal = dma_refusal(run, job->ranges[i].file);

		outcome_note(&job->outcome, refusal);
		if (refusal != GDSFS_REASON_NONE)
			return true;
	}
	return false;
}

static void execute(struct run *run)
{
	struct job *job = run->job;

	if (dma_is_refused(run)) {
		planner_abandon(&run->planner, -EOPNOTSUPP);
		return;
	}
	if (job->write)
		write_prepare(run);
	move_bytes(run);
	if (run->redo) {
		/* Reads, and writes that are not appends, give the same result a second time. */
		run->redo = false;
		planner_start(&run->planner, job->ranges, job->count);
		if (dma_is_refused(run))
			planner_abandon(&run->planner, -EOPNOTSUPP);
		for (uint32_t route = 0; route < ROUTE_COUNT; route++)
			job->outcome.route_bytes[route] = 0;
		move_bytes(run);
	}
	if (job->write)
		write_finish(job);
}

/* Chunks beyond a failure may have moved too. They are not counted, so the sums stay true. */
static void tally(struct job *job)
{
	struct outcome *outcome = &job->outcome;
	uint64_t bytes = 0;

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
	struct run run = {
		.engine = device->engine,
		.device = device,
		.job = job,
		.started_ns = now_ns(),
		.use_dma =
			job->dma == DMA_OR_FAIL || (job->dma == DMA_IF_SUITED && device->context),
		.copies.ready = STAILQ_HEAD_INITIALIZER(run.copies.ready),
		.copies.submitted = STAILQ_HEAD_INITIALIZER(run.copies.submitted),
	};
	CUstreamCaptureMode saved;
	int error;

	trace_begin(job->write ? "gdsfs write" : "gdsfs read");
	run.engine->jobs++;
	pins_note_activity(run.engine->pins, 1);
	job->outcome = (struct outcome){0};
	planner_start(&run.planner, job->ranges, job->count);
	for (size_t i = 0; i < job->count; i++)
		run.total += job->ranges[i].length;
	error = device_enter(device, &saved);
	if (!error) {
		error = lane_take(device, &run.lane);
		if (!error) {
			copy_choose_stream(&run);
			execute(&run);
			lane_put(device, run.lane);
		}
		device_leave(device, saved);
	}
	if (error) {
		planner_abandon(&run.planner, error);
		if (device->context)
			outcome_note(&job->outcome, GDSFS_REASON_DRIVER_ERROR);
	}
	tally(job);
	pins_note_activity(run.engine->pins, -1);
	run.engine->jobs--;
	trace_end();
}
