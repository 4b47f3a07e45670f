/* The batch calls. */
#include "tests/cufile/support.h"

#define COUNT 256
#define PIECE 10000

struct fixture {
	struct file file;
	char *buffer;
	CUfileBatchHandle_t batch;
	CUfileIOParams_t requests[COUNT];
	CUfileIOEvents_t events[COUNT];
};

/* The requests read the file's pieces in reverse order. */
static void set_up(struct fixture *f)
{
	f->file = make_file("batch", FILE_SIZE, O_RDONLY);
	f->buffer = make_target();
	SUCCEEDS(cuFileBatchIOSetUp(&f->batch, COUNT));
	for (off_t i = 0; i < COUNT; i++)
		f->requests[i] = make_request(CUFILE_READ, &f->file, f->buffer, PIECE,
					      (COUNT - 1 - i) * PIECE, i * PIECE);
}

static void tear_down(struct fixture *f)
{
	cuFileBatchIODestroy(f->batch);
	close_file(&f->file);
	free_buffer(f->buffer);
}

static unsigned int reap(struct fixture *f, unsigned int wanted, unsigned int room,
			 struct timespec *timeout)
{
	SUCCEEDS(cuFileBatchIOGetStatus(f->batch, wanted, &room, f->events, timeout));
	return room;
}

static void each_request_is_reported_once_with_its_cookie(void)
{
	struct timespec no_wait = {0};
	bool seen[COUNT] = {0};
	struct fixture f;

	set_up(&f);
	SUCCEEDS(cuFileBatchIOSubmit(f.batch, 100, f.requests, 0));
	SUCCEEDS(cuFileBatchIOSubmit(f.batch, COUNT - 100, &f.requests[100], 0));
	memset(f.requests, 0, sizeof(f.requests));
	for (unsigned int total = 0, count; total < COUNT; total += count) {
		count = reap(&f, 7, 7, total < 50 ? &no_wait : NULL);
		CHECK(count <= 7);
		for (unsigned int i = 0; i < count; i++) {
			size_t index = (size_t)f.events[i].cookie / PIECE;

			EQUAL(f.events[i].status, CUFILE_COMPLETE);
			EQUAL(f.events[i].ret, PIECE);
			CHECK(!seen[index]);
			seen[index] = true;
			CHECK(buffer_has(f.buffer, index * PIECE, PIECE,
					 (COUNT - 1 - index) * PIECE));
		}
	}
	EQUAL(reap(&f, 1, 1, NULL), 0);
	tear_down(&f);
}

static void each_request_has_its_own_result(void)
{
	char *source = make_source();
	struct file other = make_file("other", 0, O_WRONLY);
	const ssize_t results[] = {PIECE, 23, MIB, -EBADF, 0};
	struct fixture f;

	set_up(&f);
	f.requests[0] = make_request(CUFILE_READ, &f.file, f.buffer, PIECE, 1, 0);
	f.requests[1] = make_request(CUFILE_READ, &f.file, f.buffer + MIB, 99, FILE_SIZE - 23, 1);
	f.requests[2] = make_request(CUFILE_WRITE, &other, source, MIB, 3, 2);
	f.requests[3] = make_request(CUFILE_WRITE, &f.file, source, 1, 0, 3);
	f.requests[4] = make_request(CUFILE_READ, &f.file, f.buffer, 0, 0, 4);
	SUCCEEDS(cuFileBatchIOSubmit(f.batch, 5, f.requests, 0));
	close_file(&other);
	EQUAL(reap(&f, 5, COUNT, NULL), 5);
	for (int i = 0; i < 5; i++) {
		ssize_t result = results[(size_t)f.events[i].cookie];

		EQUAL(f.events[i].ret, result);
		EQUAL(f.events[i].status, result < 0 ? CUFILE_FAILED : CUFILE_COMPLETE);
	}
	CHECK(buffer_has(f.buffer, 0, PIECE, 1) && file_has(&other, 3, MIB, 2));
	tear_down(&f);
	free_buffer(source);
}

static void a_malformed_request_refuses_the_whole_submission(void)
{
	CUfileBatchHandle_t unused;
	unsigned int room = 1;
	struct fixture f;

	set_up(&f);
	f.requests[1].fh = &f;
	f.requests[3].mode = 0;
	f.requests[5].u.batch.file_offset = -1;
	GIVES(cuFileBatchIOSubmit(f.batch, 2, &f.requests[0], 0), BATCH_SUBMIT_ERROR);
	GIVES(cuFileBatchIOSubmit(f.batch, 2, &f.requests[2], 0), BATCH_SUBMIT_ERROR);
	GIVES(cuFileBatchIOSubmit(f.batch, 2, &f.requests[4], 0), CU_FILE_INVALID_VALUE);
	GIVES(cuFileBatchIOSubmit(f.batch, COUNT + 1, f.requests, 0), BATCH_SUBMIT_ERROR);
	GIVES(cuFileBatchIOSubmit(f.batch, 1, NULL, 0), BATCH_SUBMIT_ERROR);
	GIVES(cuFileBatchIOSubmit(&f, 1, f.requests, 0), BATCH_SUBMIT_ERROR);
	GIVES(cuFileBatchIOGetStatus(f.batch, 2, &room, f.events, NULL), CU_FILE_INVALID_VALUE);
	GIVES(cuFileBatchIOGetStatus(&f, 1, &room, f.events, NULL), BATCH_STATUS_ERROR);
	GIVES(cuFileBatchIOSetUp(&unused, 0), CU_FILE_INVALID_VALUE);
	GIVES(cuFileBatchIOSetUp(&unused, COUNT + 1), CU_FILE_INVALID_VALUE);
	EQUAL(reap(&f, 1, COUNT, NULL), 0);
	CHECK(buffer_has_only(f.buffer, 0, 0, 0));
	tear_down(&f);
}

static void a_cancelled_batch_is_empty_and_can_be_used_again(void)
{
	struct fixture f;

	set_up(&f);
	SUCCEEDS(cuFileBatchIOSubmit(f.batch, COUNT, f.requests, 0));
	SUCCEEDS(cuFileBatchIOCancel(f.batch));
	poison(f.buffer);
	EQUAL(reap(&f, COUNT, COUNT, NULL), 0);
	SUCCEEDS(cuFileBatchIOSubmit(f.batch, 1, &f.requests[1], 0));
	EQUAL(reap(&f, 1, COUNT, NULL), 1);
	CHECK(buffer_has_only(f.buffer, PIECE, PIECE, (COUNT - 2) * PIECE));
	tear_down(&f);
}

static void destroying_a_batch_ends_its_transfers(void)
{
	struct fixture f;

	set_up(&f);
	SUCCEEDS(cuFileBatchIOSubmit(f.batch, COUNT, f.requests, 0));
	cuFileBatchIODestroy(f.batch);
	poison(f.buffer);
	SUCCEEDS(cuFileDriverClose_v2());
	CHECK(buffer_has_only(f.buffer, 0, 0, 0));
	tear_down(&f);
}

const struct test batch_tests[] = {
	TEST(each_request_is_reported_once_with_its_cookie),
	TEST(each_request_has_its_own_result),
	TEST(a_malformed_request_refuses_the_whole_submission),
	TEST(a_cancelled_batch_is_empty_and_can_be_used_again),
	TEST(destroying_a_batch_ends_its_transfers),
	{0},
};
