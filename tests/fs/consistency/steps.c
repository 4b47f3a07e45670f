/* Writes, reads and renames a few files in every way that there is, and checks each read. */
#include "tests/fs/consistency/steps.h"

#include "tests/support/random.h"

#include <gdsfs/gdsfs.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/uio.h>

#define RANGE_CELLS_MAX 1200
#define APPEND_CELLS_MAX 80
#define MAPPING_SIZE (4 * MIB) /* a log cannot outgrow it in a round */
#define LARGE_READ (4 * MIB)   /* for which libgdsfs borrows the file on any mount */

const char *const file_names[] = {"fixed", "resized", "log"};

struct file {
	enum file_kind kind;
	struct history *history;
	int behind; /* the backing file */
	int reader, writer, both, appender;
	_Atomic uint64_t *shown, *stored; /* mappings of `reader` and `both` */
	struct gdsfs_file *lent;
};

struct process {
	const struct round *round;
	unsigned int number;
	uint64_t random;
	int buffer;
	uint64_t *cells; /* its mapping */
	struct gdsfs_context *library;
	struct file files[FILE_KINDS];
};

static uint64_t below(struct process *process, uint64_t limit)
{
	return limit ? random_below(&process->random, limit) : 0;
}

static _Atomic uint64_t *map_cells(int fd, int protection)
{
	void *bytes = mmap(NULL, MAPPING_SIZE, protection, MAP_SHARED, fd, 0);

	CHECK(bytes != MAP_FAILED);
	return bytes;
}

static void open_file(struct process *process, struct file *file, const char *name)
{
	file->reader = MUST(open(name, O_RDONLY));
	file->writer = MUST(open(name, O_WRONLY));
	file->both = MUST(open(name, O_RDWR));
	file->appender = MUST(open(name, O_APPEND | (below(process, 2) ? O_WRONLY : O_RDWR)));
	file->shown = map_cells(file->reader, PROT_READ);
	file->stored = map_cells(file->both, PROT_READ | PROT_WRITE);
	CHECK(gdsfs_file_borrow(process->library, below(process, 2) ? file->reader : file->both,
				&file->lent) == 0);
}

static void close_file(const struct file *file)
{
	MUST(munmap((void *)file->shown, MAPPING_SIZE));
	MUST(munmap((void *)file->stored, MAPPING_SIZE));
	MUST(close(file->reader));
	MUST(close(file->writer));
	MUST(close(file->both));
	MUST(close(file->appender));
	CHECK(gdsfs_file_close(file->lent) == 0);
}

/* By a new hard link, which is gone again before the file is used. */
static void reopen(struct process *process, struct file *file)
{
	char name[32];
	bool is_linked;

	snprintf(name, sizeof(name), "link-%u", process->number);
	close_file(file);
	/* The kernel counts an unlink twice if a stat overlaps it, and then refuses a link. */
	is_linked = below(process, 2) && link(file_names[file->kind], name) == 0;
	open_file(process, file, is_linked ? name : file_names[file->kind]);
	if (is_linked)
		MUST(unlink(name));
}

/* Mostly short ranges, and half of them around the end of the head, so that they meet. */
static void choose_range(struct process *process, uint64_t limit, uint64_t *first, uint64_t *count)
{
	*first = below(process, 2) ? below(process, limit) : HEAD_CELLS - 20 + below(process, 40);
	*first = min_u64(*first, limit - 1);
	*count = 1 + below(process, below(process, 3) ? 16 : RANGE_CELLS_MAX);
	*count = min_u64(*count, limit - *first);
}

static uint64_t writable_cells(const struct file *file)
{
	return file->kind == FILE_LOG ? HEAD_CELLS : HEAD_CELLS + TAIL_CELLS;
}

static struct event *begin(struct process *process, struct file *file, struct event *wanted)
{
	struct event *event;

	wanted->process = process->number;
	event = history_begin(file->history, wanted);
	for (uint64_t i = 0; i < event->count; i++)
		process->cells[i] = history_value(file->history, event, i);
	return event;
}

static bool chooses_transfer(struct process *process)
{
	return process->round->has_transfers && below(process, 2);
}

static void overwrite(struct process *process, struct file *file)
{
	bool by_ioctl = chooses_transfer(process);
	int fd = below(process, 2) ? file->writer : file->both;
	bool by_aio = !below(process, 3);
	struct event wanted = {.how = by_ioctl ? "ioctl" : by_aio ? "aio write" : "pwrite"}, *event;
	ssize_t done;

	choose_range(process, writable_cells(file), &wanted.first, &wanted.count);
	if (!by_ioctl && process->round->writes_by_cache && wanted.first < HEAD_CELLS)
		fd = file->writer;
	event = begin(process, file, &wanted);
	if (by_ioctl)
		done = transfer(fd, true, process->buffer, event->count * CELL,
				event->first * CELL);
	else if (by_aio)
		done = move_asynchronously(fd, true, process->cells, event->count * CELL,
					   (off_t)(event->first * CELL), 0);
	else
		done = pwrite(fd, process->cells, event->count * CELL,
			      (off_t)(event->first * CELL));
	CHECK(done == (ssize_t)(event->count * CELL));
	history_end(file->history, event);
}

static void store(struct process *process, struct file *file)
{
	struct event wanted = {.how = "store"}, *event;

	choose_range(process, HEAD_CELLS, &wanted.first, &wanted.count);
	event = begin(process, file, &wanted);
	for (uint64_t i = 0; i < event->count; i++)
		file->stored[event->first + i] = process->cells[i];
	history_end(file->history, event);
}

/* With RWF_APPEND it is interrupted if it has met an append by ioctl. */
static ssize_t append_somehow(struct process *process, struct file *file, size_t size)
{
	int flags = below(process, 3) ? 0 : RWF_APPEND, fd = flags ? file->writer : file->appender;
	bool by_aio = !below(process, 3);
	ssize_t done;

	do
		done = by_aio ? move_asynchronously(fd, true, process->cells, size, 0, flags)
			      : pwritev2(fd, &(struct iovec){process->cells, size}, 1, -1, flags);
	while (done < 0 && errno == EINTR && flags);
	return done;
}

static void append(struct process *process, struct file *file)
{
	bool by_ioctl = chooses_transfer(process);
	struct event *event = begin(process, file,
				    &(struct event){.how = by_ioctl ? "ioctl append" : "append",
						    .effect = EFFECT_APPEND,
						    .count = 1 + below(process, APPEND_CELLS_MAX)});
	size_t size = event->count * CELL;

	CHECK((by_ioctl ? transfer(file->appender, true, process->buffer, size, 0)
			: append_somehow(process, file, size)) == (ssize_t)size);
	history_end(file->history, event);
}

static void cut(struct process *process, struct file *file)
{
	struct event *event = begin(
		process, file,
		&(struct event){.how = "truncate",
				.effect = EFFECT_TRUNCATE,
				.first = HEAD_CELLS +
					 below(process, below(process, 2) ? 20 : TAIL_CELLS)});
	off_t size = (off_t)(event->first * CELL);

	MUST(below(process, 2) ? ftruncate(file->both, size)
			       : truncate(file_names[file->kind], size));
	history_end(file->history, event);
}

static void punch(struct process *process, struct file *file)
{
	struct event wanted = {.how = "punch", .effect = EFFECT_ZEROS}, *event;

	choose_range(process, writable_cells(file), &wanted.first, &wanted.count);
	/* The kernel throws away the stores that race with it, even if an earlier one has landed.
	 */
	wanted.first = max_u64(wanted.first, HEAD_CELLS);
	wanted.count = min_u64(wanted.count, writable_cells(file) - wanted.first);
	event = begin(process, file, &wanted);
	MUST(fallocate(file->writer, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
		       (off_t)(event->first * CELL), (off_t)(event->count * CELL)));
	history_end(file->history, event);
}

static void reshape(struct process *process, struct file *file)
{
	if (file->kind == FILE_LOG)
		append(process, file);
	else if (file->kind == FILE_RESIZED)
		cut(process, file);
	else
		punch(process, file);
}

static ssize_t read_by_sendfile(struct process *process, int fd, size_t size, off_t offset)
{
	MUST(lseek(process->buffer, 0, SEEK_SET));
	return sendfile(process->buffer, fd, &offset, size);
}

/* As far as stat says, where nothing can cut the file meanwhile. */
static ssize_t read_by_mapping(struct process *process, struct file *file, struct look *look)
{
	_Atomic uint64_t *mapping = below(process, 2) ? file->shown : file->stored;
	uint64_t end = look->first + look->count;

	if (end > HEAD_CELLS && file->kind == FILE_LOG)
		end = min_u64(end, (uint64_t)fd_status(file->reader).st_size / CELL);
	for (uint64_t cell = look->first; cell < end; cell++)
		process->cells[cell - look->first] = mapping[cell];
	return (ssize_t)((max_u64(end, look->first) - look->first) * CELL);
}

/* A small read takes a path of its own. Of a large one, only the start is looked at. */
static ssize_t read_by_library(struct process *process, struct file *file, struct look *look)
{
	static char bytes[LARGE_READ];
	bool is_large = below(process, 2);
	uint64_t size = look->count * CELL;
	int64_t found = gdsfs_read(file->lent, bytes, is_large ? LARGE_READ : size,
				   look->first * CELL, NULL, 0, NULL);

	look->how = is_large ? "a large read by libgdsfs" : "a small read by libgdsfs";
	CHECK(found >= 0);
	size = min_u64(size, (uint64_t)found);
	memcpy(process->cells, bytes, size);
	return (ssize_t)size;
}

static ssize_t read_somehow(struct process *process, struct file *file, struct look *look)
{
	int reader = below(process, 4) ? process->round->first_readers[file->kind] : file->reader;
	int fd = below(process, 2) ? reader : file->both;
	size_t size = look->count * CELL;
	off_t offset = (off_t)(look->first * CELL);
	uint64_t way = below(process, 13);

	if (way < 3 && (file->kind != FILE_RESIZED || look->first + look->count <= HEAD_CELLS)) {
		look->how = "a mapping";
		return read_by_mapping(process, file, look);
	}
	if (way < 5 && process->round->has_transfers) {
		look->how = "ioctl";
		return transfer(fd, false, process->buffer, size, (uint64_t)offset);
	}
	if (way == 5) {
		look->how = "sendfile";
		return read_by_sendfile(process, fd, size, offset);
	}
	if (way == 6) {
		look->how = "the backing file, after msync";
		MUST(msync((void *)file->stored, MAPPING_SIZE, MS_SYNC));
		return pread(file->behind, process->cells, size, offset);
	}
	if (way == 7) {
		look->how = "aio read";
		return move_asynchronously(fd, false, process->cells, size, offset, 0);
	}
	if (way >= 10)
		return read_by_library(process, file, look);
	look->how = fd == reader ? "pread of a reader" : "pread of a writer";
	return pread(fd, process->cells, size, offset);
}

/* What is appended never changes, so it must be what the backing file has afterwards. */
static void check_log(struct process *process, struct file *file, struct look *look,
		      uint64_t appended_before)
{
	static uint64_t behind[RANGE_CELLS_MAX];
	uint64_t head =
		look->first < HEAD_CELLS ? min_u64(look->count, HEAD_CELLS - look->first) : 0;
	size_t size = look->found * CELL;

	if (look->found < look->count && look->first + look->found < HEAD_CELLS + appended_before) {
		fprintf(stderr, "%s misses a finished append\n", look->how);
		_exit(1);
	}
	CHECK(pread(file->behind, behind, size, (off_t)(look->first * CELL)) == (ssize_t)size);
	for (uint64_t i = head; i < look->found; i++) {
		if (process->cells[i] && process->cells[i] == behind[i])
			continue;
		fprintf(stderr, "%s shows %s in the log\n", look->how,
			process->cells[i] ? "other bytes than are" : "zeros");
		_exit(1);
	}
	look->count = head;
}

static void read_and_check(struct process *process, struct file *file)
{
	uint64_t appended = file->history->appended;
	struct look look = {.cells = process->cells};

	choose_range(process, HEAD_CELLS + TAIL_CELLS, &look.first, &look.count);
	if (file->kind == FILE_LOG && below(process, 2))
		look.first = HEAD_CELLS + appended - min_u64(below(process, look.count), appended);
	look.began = history_tick(file->history);
	look.found = (uint64_t)MUST(read_somehow(process, file, &look)) / CELL;
	look.ended = history_tick(file->history);
	if (file->kind == FILE_LOG)
		check_log(process, file, &look, appended);
	else if (look.found)
		history_check_size(file->history, &look, look.first + look.found);
	history_check_cells(file->history, &look);
}

static void check_size(struct process *process, struct file *file)
{
	struct look look = {.how = "fstat", .began = history_tick(file->history)};
	uint64_t appended = file->history->appended;
	uint64_t size = (uint64_t)(below(process, 2) ? fd_status(file->reader).st_size
						     : lseek(file->reader, 0, SEEK_END)) /
			CELL;

	look.ended = history_tick(file->history);
	CHECK(size >= HEAD_CELLS + appended);
	if (file->kind == FILE_LOG)
		return;
	history_check_size(file->history, &look, size);
	look.first = size;
	look.count = HEAD_CELLS + TAIL_CELLS - size;
	history_check_cells(file->history, &look);
}

/* Its reply gives the kernel a size. */
static void touch(struct process *process, struct file *file)
{
	(void)process;
	MUST(futimens(file->both, NULL));
}

void take_steps(const struct round *round, unsigned int number, uint64_t seed)
{
	static const struct {
		unsigned int weight;
		void (*take)(struct process *process, struct file *file);
	} steps[] = {{44, read_and_check}, {18, overwrite}, {16, store}, {14, reshape},
		     {4, check_size},	   {2, touch},	    {2, reopen}};
	struct process process = {.round = round, .number = number, .random = seed};
	char *bytes, path[PATH_MAX];

	process.buffer = host_buffer(RANGE_CELLS_MAX * CELL, &bytes);
	process.cells = (uint64_t *)bytes;
	CHECK(gdsfs_context_open(NULL, &process.library) == 0);
	for (enum file_kind kind = 0; kind < FILE_KINDS; kind++) {
		snprintf(path, sizeof(path), "%s/%s", round->backing, file_names[kind]);
		process.files[kind] = (struct file){.kind = kind,
						    .history = &round->histories[kind],
						    .behind = MUST(open(path, O_RDONLY))};
		open_file(&process, &process.files[kind], file_names[kind]);
	}
	for (int count = 0; count < STEPS_IN_ROUND; count++) {
		uint64_t choice = below(&process, 100);
		size_t i = 0;

		for (; choice >= steps[i].weight; i++)
			choice -= steps[i].weight;
		steps[i].take(&process, &process.files[below(&process, FILE_KINDS)]);
	}
	for (enum file_kind kind = 0; kind < FILE_KINDS; kind++)
		close_file(&process.files[kind]);
	gdsfs_context_close(process.library);
}
