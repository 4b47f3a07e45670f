/*
 * Keeps, for the files read last, which of their evenly spaced marks a read has passed over. The
 * table has no lock, which a stopped process could hold: a race costs at most one wrong guess.
 */
#include "engine/base/history.h"

#include "engine/base/user_table.h"

#include <stdatomic.h>
#include <stdlib.h>

#define MARKS 256
#define RECORDS 16384
/* A file's record is one of this many, which it shares with others. */
#define WAYS 16

struct file_marks {
	_Atomic uint64_t version;
	_Atomic uint64_t began; /* the table's clock at its first mark */
	atomic_bool repeating;	/* what was said of the last read that passed a mark */
	_Atomic uint64_t passed[MARKS / 64];
};

/* All zero is an empty one. A change of this layout needs a new name in obtain_table. */
struct history_table {
	_Atomic uint64_t clock; /* bytes that have been read past the cache for the first time */
	struct file_marks records[RECORDS];
};

struct history {
	bool shared;
	struct history_table *_Atomic table; /* mapped at the first uncached read */
};

struct history *history_create(void)
{
	return calloc(1, sizeof(struct history));
}

struct history *history_create_shared(void)
{
	struct history *history = history_create();

	if (history)
		history->shared = true;
	return history;
}

void history_destroy(struct history *history)
{
	if (history && history->table)
		munmap(history->table, sizeof(struct history_table));
	free(history);
}

/* Returns NULL without memory. */
static struct history_table *obtain_table(struct history *history)
{
	struct history_table *table = history->table, *mapped;

	if (table)
		return table;
	mapped = user_table_map(history->shared ? "history2" : NULL, sizeof(*table));
	if (mapped && !atomic_compare_exchange_strong(&history->table, &table, mapped))
		munmap(mapped, sizeof(*table));
	return history->table;
}

struct history_file history_file_of(const struct stat *file)
{
	const uint64_t parts[] = {file->st_dev, file->st_ino, (uint64_t)file->st_size,
				  (uint64_t)file->st_ctim.tv_sec, (uint64_t)file->st_ctim.tv_nsec};
	uint64_t hash = 1;

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		hash = (hash ^ parts[i]) * UINT64_C(0x9E3779B97F4A7C15);
		hash ^= hash >> 32;
	}
	return (struct history_file){hash, (uint64_t)file->st_size};
}

/* The record of that version, or else the one that began longest ago. */
static struct file_marks *find_record(struct history_table *table, uint64_t version)
{
	struct file_marks *first = &table->records[align_down(version % RECORDS, WAYS)],
			  *oldest = first;

	for (struct file_marks *record = first; record < first + WAYS; record++) {
		if (record->version == version)
			return record;
		if (record->began < oldest->began)
			oldest = record;
	}
	return oldest;
}

struct marks {
	uint64_t spacing, first, end;
};

/* Marks stand in the middle of their stretch, clear of headers and footers. */
static struct marks marks_in(uint64_t size, uint64_t offset, uint64_t length)
{
	uint64_t spacing = size / MARKS + 1;

	return (struct marks){spacing, (offset + spacing / 2) / spacing,
			      min_u64((offset + length + spacing / 2) / spacing, MARKS)};
}

bool history_is_repeat(struct history *history, const struct stat *file, uint64_t offset,
		       uint64_t length, uint64_t budget)
{
	struct marks marks = marks_in((uint64_t)file->st_size, offset, length);
	struct history_table *table = obtain_table(history);
	uint64_t version = history_file_of(file).version, fresh = 0;
	struct file_marks *record;
	bool is_known, is_repeat;

	if (!table)
		return false;
	record = find_record(table, version);
	is_known = record->version == version && table->clock - record->began <= budget;
	/* A read that falls between two marks is taken to be like those around it. */
	if (marks.first >= marks.end)
		return is_known && record->repeating;
	if (!is_known) {
		for (size_t i = 0; i < ARRAY_SIZE(record->passed); i++)
			record->passed[i] = 0;
		record->began = ++table->clock; /* never 0, as that of an empty record is */
		record->version = version;
	}
	for (uint64_t mark = marks.first; mark < marks.end; mark++) {
		uint64_t bit = UINT64_C(1) << mark % 64;

		fresh += !(atomic_fetch_or(&record->passed[mark / 64], bit) & bit);
	}
	table->clock += fresh * marks.spacing;
	is_repeat = 2 * fresh < marks.end - marks.first;
	record->repeating = is_repeat;
	return is_repeat;
}

void history_forget(struct history *history, struct history_file file, uint64_t offset,
		    uint64_t length)
{
	struct marks marks = marks_in(file.size, offset, length);
	struct file_marks *record =
		history->table ? find_record(history->table, file.version) : NULL;

	if (!record || record->version != file.version)
		return;
	for (uint64_t mark = marks.first; mark < marks.end; mark++)
		record->passed[mark / 64] &= ~(UINT64_C(1) << mark % 64);
}
