/*
 * Holds a buffer, and times transfers into it. Each line of input is a request in JSON and gets a
 * line in answer. probe.py writes the requests.
 */
#include "engine/base/names.h"
#include "engine/base/parse.h"
#include "engine/base/util.h"
#include "tests/bench/transfer/job.h"
#include "tests/bench/transfer/kernels.h"

#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <json-c/json.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct probe {
	struct device device;
	struct kernels kernels;
	struct job job; /* the last one, until it is verified */
	uint64_t random_state;
	struct json_object *request;
	struct json_object *answer;
};

static const struct way *const ways[] = {&link_way,  &mapped_way, &ioctl_way, &library_way,
					 &pread_way, &cufile_way, &kvikio_way};

/* A member that is absent reads as 0, or as the empty string. */
static uint64_t number(const struct probe *probe, const char *name)
{
	return (uint64_t)json_object_get_int64(json_object_object_get(probe->request, name));
}

static const char *text(const struct probe *probe, const char *name)
{
	return json_object_get_string(json_object_object_get(probe->request, name)) ?: "";
}

static void answer_number(struct probe *probe, const char *name, double value)
{
	json_object_object_add(probe->answer, name, json_object_new_double(value));
}

static void answer_text(struct probe *probe, const char *name, const char *value)
{
	json_object_object_add(probe->answer, name, json_object_new_string(value ?: "unknown"));
}

static void *allocate(uint64_t count, size_t size)
{
	void *memory = calloc(count, size);

	if (!memory)
		err(1, "calloc");
	return memory;
}

static uint64_t next_random(struct probe *probe)
{
	probe->random_state = probe->random_state * UINT64_C(6364136223846793005) + 1;
	return probe->random_state >> 24;
}

/* Entries lie side by side from "offset", or at random multiples of their length in "within". */
static void lay_out_entries(struct probe *probe)
{
	struct job *job = &probe->job;
	uint64_t places = number(probe, "within") / job->length;
	uint64_t first = number(probe, "offset");

	job->offsets = allocate(job->count, sizeof(*job->offsets));
	for (uint64_t i = 0; i < job->count; i++)
		job->offsets[i] = first + (places ? next_random(probe) % places : i) * job->length;
	if (!number(probe, "files"))
		return;
	job->names = allocate(job->count, sizeof(*job->names));
	for (uint64_t i = 0; i < job->count; i++)
		snprintf(job->names[i], JOB_NAME_SIZE, "%06" PRIu64, job->offsets[i] / job->length);
}

static int describe_job(struct probe *probe)
{
	struct job *job = &probe->job;

	free(job->offsets);
	free(job->names);
	*job = (struct job){
		.device = &probe->device,
		.path = text(probe, "path"),
		.count = number(probe, "count") ?: 1,
		.length = number(probe, "length"),
		.write = number(probe, "write"),
		.library = text(probe, "library"),
		.threads = (unsigned int)clamp_u64(number(probe, "threads"), 1, PARALLEL_MAX),
		.chunk = number(probe, "chunk") ?: 4 * MIB,
		.direct = number(probe, "direct"),
		.gather = number(probe, "gather"),
		.pool = number(probe, "pool"),
		.registered = number(probe, "registered"),
	};
	if (!job->length || job->count > probe->device.size / job->length)
		return -ERANGE;
	lay_out_entries(probe);
	return 0;
}

static int compare_times(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

static int move_one_by_one(struct probe *probe, const struct way *way)
{
	struct job *job = &probe->job;
	uint64_t *times = allocate(job->count, sizeof(*times));
	uint64_t middle = job->count / 2, slow = job->count * 99 / 100;
	int error = way->move_one ? 0 : -EOPNOTSUPP;

	for (uint64_t entry = 0; entry < job->count && !error; entry++) {
		uint64_t start = now_ns();

		error = way->move_one(job, entry);
		times[entry] = now_ns() - start;
	}
	qsort(times, job->count, sizeof(*times), compare_times);
	answer_number(probe, "median_us", (double)times[middle] / NS_PER_US);
	answer_number(probe, "p99_us", (double)times[slow] / NS_PER_US);
	free(times);
	return error;
}

static double cpu_seconds(void)
{
	struct timespec used;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return (double)used.tv_sec + (double)used.tv_nsec / NS_PER_S;
}

/* Starts at "start_ns", and goes round again until "until_ns", both on the monotonic clock. */
static int time_moves(struct probe *probe, const struct way *way)
{
	struct timespec start_at = timespec_of_ns(number(probe, "start_ns"));
	uint64_t until = number(probe, "until_ns");
	bool one_by_one = number(probe, "one_by_one");
	uint64_t start, end, rounds = 0;
	double cpu;
	int error;

	clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &start_at, NULL);
	cpu = cpu_seconds();
	start = now_ns();
	do {
		error = one_by_one ? move_one_by_one(probe, way) : way->move_all(&probe->job);
		end = now_ns();
		rounds++;
	} while (!error && end < until);
	answer_number(probe, "cpu", cpu_seconds() - cpu);
	answer_number(probe, "start", (double)start / NS_PER_S);
	answer_number(probe, "seconds", (double)(end - start) / NS_PER_S);
	answer_number(probe, "bytes", (double)(rounds * probe->job.count * probe->job.length));
	return error;
}

static int time_moves_beside_kernels(struct probe *probe, const struct way *way)
{
	double alone = kernels_start(&probe->kernels, &probe->device);
	struct kernel_mark mark = kernels_mark(&probe->kernels);
	int error = time_moves(probe, way);

	answer_number(probe, "kernel_slowdown", kernels_stop(&probe->kernels, mark) / alone);
	return error;
}

static void answer_result(struct probe *probe, const struct gdsfs_result *result)
{
	char routes[ROUTES_TEXT_SIZE];

	answer_text(probe, "routes", format_routes(result->routes, routes));
	answer_text(probe, "reason", reason_name(result->reason));
	answer_text(probe, "by", result->in_process ? "library" : "worker");
	answer_number(probe, "queued_ms", (double)result->queued_ns / NS_PER_MS);
	answer_number(probe, "storage_ms", (double)result->storage_ns / NS_PER_MS);
	answer_number(probe, "copy_ms", (double)result->copy_ns / NS_PER_MS);
}

static int run_job(struct probe *probe, const struct way *way)
{
	struct job *job = &probe->job;
	int error = describe_job(probe);

	if (error)
		return error;
	if (!job->write)
		device_poison(&probe->device, job->count * job->length);
	error = way->open(job);
	if (!error && number(probe, "busy"))
		error = probe->device.context ? time_moves_beside_kernels(probe, way) : -ENODEV;
	else if (!error)
		error = time_moves(probe, way);
	if (way->close)
		way->close(job);
	if (job->result.routes)
		answer_result(probe, &job->result);
	return error;
}

static int answer_gpu_memory(struct probe *probe)
{
	size_t free_bytes, total;

	if (!probe->device.context)
		return -ENODEV;
	DRIVER(&probe->device, cuMemGetInfo, &free_bytes, &total);
	answer_number(probe, "used_mib", (double)(total - free_bytes) / MIB);
	return 0;
}

static int serve(struct probe *probe)
{
	const char *action = text(probe, "do");

	if (!strcmp(action, "nothing"))
		return 0;
	if (!strcmp(action, "gpu_memory"))
		return answer_gpu_memory(probe);
	if (!strcmp(action, "verify"))
		return probe->job.offsets ? job_verify(&probe->job) : -EINVAL;
	for (size_t i = 0; i < ARRAY_SIZE(ways); i++)
		if (!strcmp(action, ways[i]->name))
			return run_job(probe, ways[i]);
	return -EINVAL;
}

int main(int argc, char **argv)
{
	static struct probe probe = {.random_state = 1};
	char *line = NULL;
	size_t room = 0;
	uint64_t size;

	if (argc != 3 || parse_size(argv[2], &size))
		errx(2, "usage: probe gpu|host SIZE");
	device_open(&probe.device, !strcmp(argv[1], "gpu"), size);
	while (getline(&line, &room, stdin) > 0) {
		int error;

		probe.request = json_tokener_parse(line);
		probe.answer = json_object_new_object();
		error = serve(&probe);
		if (error)
			answer_text(&probe, "error",
				    error == -EILSEQ ? "wrong bytes" : strerror(-error));
		puts(json_object_to_json_string(probe.answer));
		fflush(stdout);
		json_object_put(probe.request);
		json_object_put(probe.answer);
	}
	/* Some peers crash or hang in their exit handlers. */
	_exit(0);
}
