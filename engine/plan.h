/* Cuts a job's ranges into pieces, and packs the pieces into chunks. It does no I/O. */
#ifndef GDSFS_ENGINE_PLAN_H
#define GDSFS_ENGINE_PLAN_H

#include "engine/engine.h"

/*
 * A range is never cut so as to leave less than this on either side. A copy of 24 KiB or less from
 * another process waits 2.4 ms for a time slice while the application runs kernels.
 */
#define PIECE_MIN (32 * KIB)
/* Cuts at multiples of this in the file suit any O_DIRECT alignment. */
#define CUT_UNIT DIRECT_ALIGNMENT_MAX
/* The least room in which any range can be cut in that way. */
#define CUT_ROOM (3 * CUT_UNIT)
#define CHUNK_PIECES 256

/* A part of a file in memory that is registered with the driver: its page cache, or a slot. */
struct pinned_pages {
	char *bytes;
	uint64_t offset; /* in the file */
	uint64_t length;
};

struct piece {
	struct range *range;
	uint64_t offset; /* from the start of the range */
	uint32_t length;
	uint32_t place; /* of its first byte in the chunk's staging memory */
	uint32_t done;	/* by the file I/O */
	int16_t error;
	uint8_t index;	    /* in its chunk, if the direct route has needed that */
	bool in_huge_range; /* set if its chunk waits: only the job's thread may read range->bytes
			     */
	struct pinned_pages *pages; /* that hold its bytes; NULL if the chunk has them in a slot */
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
	uint64_t capacity; /* of the chunk */
	/* A piece gets whole blocks of this size to itself, placed as in the file. 1 packs them. */
	uint64_t alignment;
	uint64_t cut;	/* a range is cut at multiples of this in its file: 1 or CUT_UNIT */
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

/* Sets each range's `bytes` to its length, and returns their sum. Lowering it ends the range. */
uint64_t planner_start(struct planner *planner, struct range *ranges, size_t count);

/* The range that the next piece comes from, or NULL if all is planned. */
static inline struct range *planner_peek(struct planner *planner)
{
	for (; planner->range < planner->end; planner->range++) {
		if (planner->offset < planner->range->bytes)
			return planner->range;
		planner->position += planner->range->length - planner->offset;
		planner->offset = 0;
	}
	return NULL;
}

/* Adds the next piece and returns it, or NULL. An empty chunk of CHUNK_SIZE_MIN takes one. */
struct piece *planner_add(struct planner *planner, struct plan *plan, const struct shape *shape);
/* Adds a piece of exactly this length, which the range must still have, to a chunk with room. */
struct piece *planner_add_exact(struct planner *planner, struct plan *plan, uint64_t length);
/* Fails all that is not planned yet. */
void planner_abandon(struct planner *planner, int error);

/* Ends each range where a piece fell short, unless it ends earlier. Returns the bytes done. */
uint64_t plan_settle(const struct plan *plan);

/* How many pieces from `first` on follow each other both in the slot and in one file. */
unsigned int plan_file_run(const struct plan *plan, unsigned int first);
/* The bytes of `count` such pieces. */
uint64_t pieces_length(const struct piece *first, unsigned int count);
/* Shares `done` bytes out among them, and gives `error` to those that are left short. */
void pieces_record(struct piece *first, unsigned int count, uint64_t done, int error);

#endif
