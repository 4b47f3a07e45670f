/* Cuts a job's ranges into pieces, and packs the pieces into chunks. It does no I/O. */
#ifndef GDSFS_ENGINE_PLAN_H
#define GDSFS_ENGINE_PLAN_H

#include "engine/engine.h"

/*
 * A range is cut at multiples of this in its file, which suits any O_DIRECT alignment, and never
 * so as to leave less than this on either side. A copy of 24 KiB or less from another process
 * waits 2.4 ms for a time slice while the application runs kernels.
 */
#define CUT_UNIT (64 * KIB)
/* The least room in which a range can be cut by those rules. */
#define CUT_ROOM (3 * CUT_UNIT)
#define CHUNK_PIECES 256

struct piece {
	struct range *range;
	uint64_t offset; /* from the start of the range */
	uint32_t length;
	uint32_t place; /* of its first byte in the chunk's staging memory */
	uint32_t done;	/* by the file I/O */
	int error;
	struct pin_mapping *mapping; /* of the pinned route */
};

struct plan {
	unsigned int count;
	uint32_t used; /* bytes of that memory, with any padding */
	struct piece pieces[CHUNK_PIECES];
};

struct planner {
	struct range *range, *end;
	uint64_t offset;   /* in that range */
	uint64_t position; /* in the job's ranges, laid end to end */
};

struct shape {
	uint64_t capacity; /* of the chunk: a multiple of CUT_UNIT, and at least 4 of them */
	/* A piece gets whole blocks of this size to itself, placed as in the file. 1 packs them. */
	uint64_t alignment;
	uint64_t limit; /* on the length of the next piece: at least CUT_ROOM */
};

static inline uint64_t piece_file_offset(const struct piece *piece)
{
	return piece->range->file_offset + piece->offset;
}

static inline uint64_t piece_address(const struct piece *piece)
{
	return piece->range->address + piece->offset;
}

/* Sets each range's `bytes` to its length. Lowering it later ends the range there. */
void planner_start(struct planner *planner, struct range *ranges, size_t count);
/* The range that the next piece comes from, or NULL if all is planned. */
struct range *planner_peek(struct planner *planner);
/* Adds the next piece and returns it, or NULL if the chunk is full. An empty chunk takes one. */
struct piece *planner_add(struct planner *planner, struct plan *plan, const struct shape *shape);
/* Adds a piece of exactly this length, which the range must still have, to an empty chunk. */
struct piece *planner_add_exact(struct planner *planner, struct plan *plan, uint64_t length);
/* Fails all that is not planned yet. */
void planner_abandon(struct planner *planner, int error);

/* Ends the piece's range where the piece fell short, unless it ends earlier already. */
void piece_settle(const struct piece *piece);

/* How many pieces from `first` on follow each other both in the slot and in one file. */
unsigned int plan_file_run(const struct plan *plan, unsigned int first);
/* The bytes of `count` such pieces. */
uint64_t run_length(const struct piece *first, unsigned int count);
/* Shares `done` bytes out among them, and gives `error` to those that are left short. */
void run_record(struct piece *first, unsigned int count, uint64_t done, int error);

#endif
