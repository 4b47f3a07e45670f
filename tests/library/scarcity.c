/* The library, the daemon and the worker while their allocations fail at random. */
#include "tests/library/library.h"

#include <fcntl.h>

#define ROUNDS 150
#define PIECES 4
#define PIECE_SIZE (300 * KIB)
#define SIZE (PIECES * PIECE_SIZE)

/* What one round has managed to open. */
struct attempt {
	struct file *file, *target;
	struct buffer *buffer;
	uint32_t flags;
	struct gdsfs_context *context;
	struct gdsfs_file *mounted, *plain, *directory, *output;
	unsigned int done, failed;
};

/* A read has moved all that it was asked for, or names an error; what it counts is right. */
static void settle(struct attempt *attempt, const struct gdsfs_io *ios, size_t count)
{
	for (const struct gdsfs_io *io = ios; io < ios + count; io++) {
		uint64_t at = (uint64_t)((char *)io->buffer - attempt->buffer->pointer);

		expect(io->error ? io->bytes <= io->length : io->bytes == io->length);
		model_read(attempt->file, attempt->buffer, at, io->offset, io->bytes);
		buffer_adopt(attempt->buffer, at + io->bytes, io->length - io->bytes);
		*(io->error ? &attempt->failed : &attempt->done) += 1;
	}
	expect_buffer(attempt->buffer);
	buffer_scramble(attempt->buffer, 0, SIZE);
}

static void fill_batch(const struct attempt *attempt, struct gdsfs_io ios[PIECES])
{
	struct gdsfs_file *files[PIECES] = {attempt->mounted, attempt->directory, attempt->mounted,
					    attempt->plain};

	for (size_t i = 0; i < PIECES; i++)
		ios[i] = (struct gdsfs_io){
			.file = files[i],
			.name = files[i] == attempt->directory ? attempt->file->name : NULL,
			.buffer = attempt->buffer->pointer + i * PIECE_SIZE,
			.length = PIECE_SIZE,
			.offset = (PIECES - 1 - i) * PIECE_SIZE};
}

static void read_by_batch(struct attempt *attempt)
{
	struct gdsfs_io ios[PIECES];

	fill_batch(attempt, ios);
	gdsfs_read_batch(attempt->context, ios, PIECES, NULL, attempt->flags, NULL);
	settle(attempt, ios, PIECES);
}

static void read_by_queue(struct attempt *attempt)
{
	struct gdsfs_io ios[PIECES];
	struct gdsfs_queue *queue;

	fill_batch(attempt, ios);
	if (gdsfs_queue_open(attempt->context, &queue))
		return;
	if (gdsfs_queue_read(queue, ios, PIECES, NULL, attempt->flags, 1) == 0) {
		next_completion(queue);
		settle(attempt, ios, PIECES);
	}
	gdsfs_queue_close(queue);
}

static void read_by_stream(struct attempt *attempt)
{
	struct gdsfs_io io = {.buffer = attempt->buffer->pointer, .length = SIZE};
	struct gdsfs_result status;

	if (test_memory != MEMORY_GPU || gdsfs_stream_read(attempt->mounted, io.buffer, SIZE, 0,
							   gpu()->stream, attempt->flags, &status))
		return;
	expect_cuda(cuStreamSynchronize(gpu()->stream));
	io.bytes = status.bytes;
	io.error = status.error;
	settle(attempt, &io, 1);
}

static void write_whole(struct attempt *attempt)
{
	if (gdsfs_write(attempt->output, attempt->buffer->pointer, SIZE, 0, NULL, attempt->flags,
			NULL) != SIZE)
		return;
	model_write(attempt->target, attempt->buffer, 0, 0, SIZE);
	expect_file(attempt->target);
}

static void use_everything(struct attempt *attempt, bool registers)
{
	void *pointer = attempt->buffer->pointer, *spare;

	registers = registers &&
		    gdsfs_buffer_register(attempt->context, pointer, SIZE, attempt->mounted) >= 0;
	read_by_batch(attempt);
	gdsfs_file_advise(attempt->mounted, GDSFS_ADVISE_PIN, 0, 0,
			  test_memory == MEMORY_GPU ? 0 : GDSFS_HOST);
	read_by_queue(attempt);
	gdsfs_file_advise(attempt->mounted, GDSFS_ADVISE_UNPIN, 0, 0, GDSFS_HOST);
	read_by_stream(attempt);
	write_whole(attempt);
	if (gdsfs_buffer_alloc(attempt->context, GDSFS_HOST, MIB, &spare) == 0)
		expect_error(gdsfs_buffer_free(attempt->context, spare), 0);
	if (registers)
		expect_error(gdsfs_buffer_unregister(attempt->context, pointer), 0);
}

static void run_round(struct attempt *attempt, unsigned int round)
{
	const struct {
		struct gdsfs_file **file;
		const char *path;
		int flags;
	} wanted[] = {{&attempt->mounted, attempt->file->path, O_RDONLY},
		      {&attempt->plain, attempt->file->backing_path, O_RDONLY},
		      {&attempt->directory, mount_path(), O_RDONLY},
		      {&attempt->output, attempt->target->path, O_RDWR}};
	const uint32_t flags[] = {0, GDSFS_IN_PROCESS, GDSFS_VIA_MOUNT};
	size_t opened = 0;

	attempt->flags = flags[round % ARRAY_SIZE(flags)];
	if (gdsfs_context_open("mount_min_size=256K,staging_size=8M", &attempt->context))
		return;
	while (opened < ARRAY_SIZE(wanted) &&
	       gdsfs_file_open(attempt->context, wanted[opened].path, wanted[opened].flags, 0,
			       wanted[opened].file) == 0)
		opened++;
	if (opened == ARRAY_SIZE(wanted))
		use_everything(attempt, round % 2);
	while (opened)
		gdsfs_file_close(*wanted[--opened].file);
	gdsfs_context_close(attempt->context);
}

CASE(failed_allocations_give_errors_and_leave_nothing_behind, ON_BOTH | BY_NAME)
{
	struct attempt attempt = {
		.file = file_create(SIZE), .target = file_create(0), .buffer = buffer_create(SIZE)};

	/* This starts the worker, which may well fail to start without memory. */
	run_round(&attempt, 0);
	attempt.done = 0;
	faults_on();
	for (unsigned int round = 0; round < ROUNDS; round++) {
		note("round %u", round);
		run_round(&attempt, round);
	}
	faults_off();
	expect(attempt.done && attempt.failed);
	attempt.done = attempt.failed = 0;
	run_round(&attempt, 0);
	expect(attempt.done && !attempt.failed);
	expect_soon(counter("requests_in_flight") == 0 && counter("registered_buffers") == 0);
}
