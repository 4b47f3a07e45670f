/* Cuts a batch's groups into parts, runs them side by side, and sums their results. */
#include "client/lib/batch.h"

#include "client/lib/account.h"

#include <stdlib.h>

/* Each is an open descriptor, and up to 16 such parts run at a time. */
#define NAMED_PART_IN_PROCESS 32
#define LARGE_PART (16 * MIB)
#define LARGE_WAYS 4

/* The parts of a batch. The caller and its helpers each take the next until none is left. */
struct work {
	struct part *parts;
	size_t count;
	atomic_size_t next;
	pthread_mutex_t lock; /* guards `done` and `users` */
	pthread_cond_t finished;
	size_t done;
	unsigned int users; /* a helper may start when the call has long returned */
	struct helper {
		struct task task;
		struct work *work;
	} helpers[];
};

int batch_prepare(struct batch *batch, struct gdsfs_context *context, struct gdsfs_io *ios,
		  size_t count, bool write, uint32_t flags)
{
	int error;

	*batch = (struct batch){.state = state_of(context),
				.ios = ios,
				.count = count,
				.write = write,
				.flags = flags,
				.started_ns = now_ns()};
	error = batch->state ? complete_flags(batch->state, write, &batch->flags) : -ENOMEM;
	if (!error && !(batch->lease = lease_take(batch->state)))
		error = -ENOMEM;
	if (!error && (error = groups_build(batch)))
		lease_put(batch->state, batch->lease);
	for (size_t i = 0; error && i < count; i++) {
		ios[i].bytes = 0;
		ios[i].error = -error;
	}
	return error;
}

int batch_each_gpu(struct batch *batch, int (*visit)(struct device *gpu, void *argument),
		   void *argument)
{
	const struct device *last = NULL;
	int error = 0;

	if (batch->flags & GDSFS_UNORDERED)
		return 0;
	for (struct group *group = batch->groups; group && !error; group = group->hh.next) {
		if (!group->memory.gpu || group->memory.gpu == last)
			continue;
		last = group->memory.gpu;
		error = visit(group->memory.gpu, argument);
	}
	return error;
}

static struct part part_of(struct batch *batch, const struct group *group, struct gdsfs_io **ios,
			   size_t count)
{
	struct part part = {
		.state = batch->state,
		.file = group->key.file,
		.ios = ios,
		.count = count,
		.write = batch->write,
		.flags = batch->flags,
		.canceller = batch->canceller,
		.memory = &group->memory,
		.registration = group->key.registration,
		.entries = batch->ios,
		.group_of = batch->group_of,
		.try_mount = group->try_mount,
		.outcome.reasons = group->reasons,
	};

	/* Nothing is to move, so no engine or mount is better than another. */
	if (!group->bytes)
		part.flags = (part.flags & GDSFS_DURABLE) | GDSFS_IN_PROCESS;
	return part;
}

static size_t part_size(const struct group *group)
{
	if (group->key.file->is_directory)
		return group->try_mount ? GDSFS_FILES_MAX : NAMED_PART_IN_PROCESS;
	return group->try_mount ? GDSFS_BATCH_MAX : group->count;
}

/* Fills `order` with the entries, group by group. Returns how many parts they make. */
static size_t arrange(struct batch *batch, struct gdsfs_io **order)
{
	size_t slot = 0, parts = 0;

	for (struct group *group = batch->groups; group; group = group->hh.next) {
		if (group->leader != group)
			continue;
		group->next_slot = slot;
		slot += group->count;
		parts += (group->count + part_size(group) - 1) / part_size(group);
	}
	for (size_t i = 0; i < batch->count; i++)
		if (batch->group_of[i])
			order[batch->group_of[i]->leader->next_slot++] = &batch->ios[i];
	return parts;
}

static void cut_parts(struct batch *batch, struct gdsfs_io **order, struct part *parts)
{
	for (struct group *group = batch->groups; group; group = group->hh.next) {
		for (size_t left = group->leader == group ? group->count : 0; left;) {
			size_t count = min_u64(left, part_size(group));

			*parts++ = part_of(batch, group, order, count);
			order += count;
			left -= count;
		}
	}
}

/* With `wait`, it stays until every part is done. The last to leave frees the work. */
static void take_parts(struct work *work, bool wait)
{
	size_t done = 0;
	bool last;

	for (size_t index; (index = work->next++) < work->count; done++)
		part_run(&work->parts[index]);
	pthread_mutex_lock(&work->lock);
	work->done += done;
	pthread_cond_signal(&work->finished);
	while (wait && work->done < work->count)
		pthread_cond_wait(&work->finished, &work->lock);
	last = --work->users == 0;
	pthread_mutex_unlock(&work->lock);
	if (last)
		free(work);
}

static void help(struct task *task)
{
	take_parts(container_of(task, struct helper, task)->work, false);
}

static void run_parts(struct state *state, struct part *parts, size_t count, unsigned int ways)
{
	unsigned int helpers = (unsigned int)min_u64(count, ways) - 1;
	struct work *work =
		helpers ? malloc(sizeof(*work) + helpers * sizeof(*work->helpers)) : NULL;

	if (!work) {
		for (size_t i = 0; i < count; i++)
			part_run(&parts[i]);
		return;
	}
	*work = (struct work){parts, count, .lock = PTHREAD_MUTEX_INITIALIZER,
			      .finished = PTHREAD_COND_INITIALIZER, .users = 1};
	pthread_mutex_lock(&work->lock);
	for (unsigned int i = 0; i < helpers; i++) {
		work->helpers[i] = (struct helper){{.run = help}, work};
		work->users += thread_pool_submit(state->helpers, &work->helpers[i].task) == 0;
	}
	pthread_mutex_unlock(&work->lock);
	take_parts(work, true);
}

/*
 * A large part fills the link by itself, and a few more cover the gaps between them. Small ones
 * spend a third of their time on the way to the worker and back.
 */
static unsigned int ways_for(const struct batch *batch, size_t parts)
{
	uint64_t average = 0;
	bool named = false;

	for (const struct group *group = batch->groups; group; group = group->hh.next) {
		average += group->bytes / parts;
		named |= group->key.file->is_directory;
	}
	if (average >= LARGE_PART)
		return LARGE_WAYS;
	return named ? batch->state->ways : 2 * batch->state->ways;
}

static void sum_parts(const struct part *parts, size_t count, struct call_record *call,
		      struct outcome *outcome)
{
	for (const struct part *part = parts; part < parts + count; part++) {
		outcome_merge(outcome, &part->outcome);
		call->in_process |= part->in_process;
		call->in_process_bytes += part->in_process_bytes;
	}
}

static int move_entries(struct batch *batch, struct call_record *call, struct outcome *outcome)
{
	struct gdsfs_io **order;
	struct part *parts = NULL;
	size_t count = 0;

	groups_decide(batch);
	if (batch->count == 1) {
		struct part only = part_of(batch, batch->groups, &batch->ios, 1);

		part_run(&only);
		sum_parts(&only, 1, call, outcome);
		return 0;
	}
	order = malloc(batch->count * sizeof(struct gdsfs_io *));
	if (order)
		count = arrange(batch, order);
	if (count)
		parts = malloc(count * sizeof(*parts));
	if (parts) {
		cut_parts(batch, order, parts);
		run_parts(batch->state, parts, count, ways_for(batch, count));
		sum_parts(parts, count, call, outcome);
	}
	free(parts);
	free((void *)order);
	return -ENOMEM; /* for any entry that is still open */
}

void batch_finish(struct batch *batch, int error, struct gdsfs_result *result)
{
	struct outcome outcome = {0};
	struct call_record call = {batch->ios, batch->count, batch->write, &outcome,
				   .started_ns = batch->started_ns};

	if (!error && batch->groups)
		error = move_entries(batch, &call, &outcome);
	outcome.error = 0;
	for (struct gdsfs_io *io = batch->ios; io < batch->ios + batch->count; io++) {
		if (is_open(io))
			io->error = -error;
		if (!outcome.error)
			outcome.error = -io->error;
	}
	outcome_to_result(&outcome, result);
	result->in_process = call.in_process;
	account_call(batch->state, &call);
	groups_release(batch);
	lease_put(batch->state, batch->lease);
}
