/* Keeps the context's counters and each file's unreported ones, and writes the log's lines. */
#include "client/lib/account.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>

#define REPORT_PERIOD_NS (1 * NS_PER_S)
/* How long a flush at exit waits for a lock that a frozen or dying thread may hold. */
#define FLUSH_PATIENCE_NS (100 * NS_PER_MS)

static double in_ms(uint64_t ns)
{
	return (double)ns / NS_PER_MS;
}

static const char *mover(const struct call_record *call)
{
	if (!call->in_process)
		return "by the mount";
	return call->in_process_bytes < outcome_bytes(call->outcome) ? "by the mount and in process"
								     : "in process";
}

/* One write for the line, so that those of other threads and processes do not cut into it. */
static void log_call(struct state *state, const struct call_record *call, uint64_t total_ns)
{
	const struct outcome *outcome = call->outcome;
	int fd = state->context->log_fd;
	char path[PATH_MAX] = "", routes[ROUTES_TEXT_SIZE], more[48] = "", failure[96] = "";
	struct gdsfs_result result;

	outcome_to_result(outcome, &result);
	if (call->count && call->first->file)
		file_path(call->first->file, path, sizeof(path));
	for (char *letter = path; *letter; letter++)
		if ((unsigned char)*letter < ' ' || *letter == 0x7f)
			*letter = '?';
	if (call->count > 1)
		snprintf(more, sizeof(more), " and %zu more ranges", call->count - 1);
	if (result.error)
		snprintf(failure, sizeof(failure), "; failed: %s", strerror(result.error));
	dprintf(fd < 0 ? STDERR_FILENO : fd,
		"gdsfs: %s %s%s: %" PRIu64 " bytes, %s, %s, in %.3f ms (queued %.3f, storage %.3f, "
		"copy %.3f)%s%s%s%s%s\n",
		call->write ? "write" : "read", path, more, result.bytes,
		format_routes(result.routes, routes), mover(call), in_ms(total_ns),
		in_ms(result.queued_ns), in_ms(result.storage_ns), in_ms(result.copy_ns), failure,
		result.reason ? "; " : "", result.reason ? reason_name(result.reason) : "",
		result.reason ? ": " : "", result.reason ? reason_text(result.reason) : "");
}

void account_call(struct state *state, const struct call_record *call)
{
	uint64_t total_ns = now_ns() - call->started_ns;

	if (setting(state, SETTING_STATS_LEVEL)) {
		pthread_mutex_lock(&state->lock);
		report_add(&state->totals, call->write, call->outcome, total_ns);
		state->in_process_requests += call->in_process;
		state->in_process_bytes += call->in_process_bytes;
		pthread_mutex_unlock(&state->lock);
	}
	if (setting(state, SETTING_LOG))
		log_call(state, call, total_ns);
}

/* The caller holds the file's lock. Returns whether there was anything to take. */
static bool take_unreported(struct gdsfs_file *file, struct gdsfs_report *report)
{
	if (!file->unreported.reads.requests && !file->unreported.writes.requests)
		return false;
	*report = file->unreported;
	file->unreported = (struct gdsfs_report){0};
	file->reported_ns = now_ns();
	return true;
}

static void send_report(const struct gdsfs_file *file, struct gdsfs_report *report)
{
	TEMP_FAILURE_RETRY(ioctl(file->fd, GDSFS_IOC_REPORT, report));
}

void account_job(struct gdsfs_file *file, const uint8_t *gpu_uuid, bool write,
		 const struct outcome *outcome, uint64_t started_ns)
{
	struct gdsfs_report other_gpu, due;
	bool has_other_gpu = false, is_due;
	uint64_t now = now_ns();

	if (!has_feature(file, GDSFS_FEATURE_REPORT))
		return;
	pthread_mutex_lock(&file->lock);
	if (memcmp(file->unreported.gpu_uuid, gpu_uuid, UUID_SIZE) != 0)
		has_other_gpu = take_unreported(file, &other_gpu);
	memcpy(file->unreported.gpu_uuid, gpu_uuid, UUID_SIZE);
	report_add(&file->unreported, write, outcome, now - started_ns);
	is_due = now > file->reported_ns + REPORT_PERIOD_NS && take_unreported(file, &due);
	pthread_mutex_unlock(&file->lock);
	if (has_other_gpu)
		send_report(file, &other_gpu);
	if (is_due)
		send_report(file, &due);
}

static bool lock_in_time(pthread_mutex_t *lock)
{
	uint64_t deadline_ns = now_ns() + FLUSH_PATIENCE_NS;

	while (pthread_mutex_trylock(lock)) {
		if (now_ns() > deadline_ns)
			return false;
		sched_yield();
	}
	return true;
}

/* Called with the file's lock held, which it drops. */
static void flush_and_unlock(struct gdsfs_file *file)
{
	struct gdsfs_report report;
	bool any = take_unreported(file, &report);

	pthread_mutex_unlock(&file->lock);
	if (any)
		send_report(file, &report);
}

void account_flush(struct gdsfs_file *file)
{
	pthread_mutex_lock(&file->lock);
	flush_and_unlock(file);
}

void gdsfs_context_flush(struct gdsfs_context *context)
{
	struct state *state = context->state;
	struct gdsfs_file *file;

	if (state->pid != getpid() || !lock_in_time(&state->lock))
		return;
	LIST_FOREACH(file, &state->files, link)
		if (lock_in_time(&file->lock))
			flush_and_unlock(file);
	pthread_mutex_unlock(&state->lock);
}

void gdsfs_context_stats(struct gdsfs_context *context, counter_visitor *visit, void *argument)
{
	struct state *state = state_of(context);
	uint64_t requests, bytes, registered, staging;
	struct gdsfs_report totals;

	if (!state)
		return;
	pthread_mutex_lock(&state->lock);
	totals = state->totals;
	requests = state->in_process_requests;
	bytes = state->in_process_bytes;
	registered = state->registered_buffers;
	staging = state->lease ? engine_staging_bytes(state->lease->engine) : 0;
	pthread_mutex_unlock(&state->lock);
	report_visit(&totals, visit, argument);
	visit(argument, "in_process_requests", requests);
	visit(argument, "in_process_bytes", bytes);
	visit(argument, "registered_buffers", registered);
	visit(argument, "staging_bytes", staging);
}

void gdsfs_context_reset_stats(struct gdsfs_context *context)
{
	struct state *state = state_of(context);

	if (!state)
		return;
	pthread_mutex_lock(&state->lock);
	state->totals = (struct gdsfs_report){0};
	state->in_process_requests = 0;
	state->in_process_bytes = 0;
	pthread_mutex_unlock(&state->lock);
}
