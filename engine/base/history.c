/* Keeps, for the files read last, which of their evenly spaced marks a read has passed over. */
#include "engine/base/history.h"
#include "engine/base/hash.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define MARKS 256
#define FILES_MAX 16384

/* A file that has changed is another file. */
struct version {
	uint64_t device, inode, size;
	struct timespec changed;
};

struct record {
	struct version version;
	uint8_t passed[MARKS / 8];
	uint64_t bytes; /* that the passed marks stand for */
	UT_hash_handle hh;
};

struct history {
	pthread_mutex_t lock;	/* guards all that follows */
	struct record *records; /* the least recently read comes first */
	uint64_t bytes;
};

struct history *history_create(void)
{
	struct history *history = calloc(1, sizeof(*history));

	if (history)
		pthread_mutex_init(&history->lock, NULL);
	return history;
}

static void forget_oldest(struct history *history)
{
	struct record *oldest = history->records;

	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow uthash */
	HASH_DELETE(hh, history->records, oldest);
	history->bytes -= oldest->bytes;
	free(oldest);
}

void history_destroy(struct history *history)
{
	if (!history)
		return;
	while (history->records)
		forget_oldest(history);
	pthread_mutex_destroy(&history->lock);
	free(history);
}

/* Finds or makes the file's record, and makes it the newest. */
static struct record *touch_record(struct history *history, const struct stat *file)
{
	struct version version = {file->st_dev, file->st_ino, (uint64_t)file->st_size,
				  file->st_ctim};
	struct record *record;

	HASH_FIND(hh, history->records, &version, sizeof(version), record);
	if (record)
		HASH_DELETE(hh, history->records, record);
	else
		record = calloc(1, sizeof(*record));
	if (!record)
		return NULL;
	record->version = version;
	HASH_ADD(hh, history->records, version, sizeof(version), record);
	if (hash_was_added(record))
		return record;
	history->bytes -= record->bytes;
	free(record);
	return NULL;
}

bool history_is_repeat(struct history *history, const struct stat *file, uint64_t offset,
		       uint64_t length, uint64_t budget)
{
	uint64_t spacing = (uint64_t)file->st_size / MARKS + 1;
	/* Marks stand in the middle of their stretch, clear of headers and footers. */
	uint64_t first = (offset + spacing / 2) / spacing;
	uint64_t end = min_u64((offset + length + spacing / 2) / spacing, MARKS), repeated = 0;
	struct record *record;

	if (first >= end)
		return false;
	pthread_mutex_lock(&history->lock);
	record = touch_record(history, file);
	for (uint64_t mark = first; record && mark < end; mark++) {
		if (record->passed[mark / 8] & (1U << mark % 8)) {
			repeated++;
			continue;
		}
		record->passed[mark / 8] |= (uint8_t)(1U << mark % 8);
		record->bytes += spacing;
		history->bytes += spacing;
	}
	while (history->records &&
	       /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow uthash */
	       (history->bytes > budget || HASH_COUNT(history->records) > FILES_MAX))
		forget_oldest(history);
	pthread_mutex_unlock(&history->lock);
	return 2 * repeated > end - first;
}
