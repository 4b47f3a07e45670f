/*
 * The engine is fast by using many CPUs at once. Where other programs keep them all busy, a read
 * waits for whichever of its threads has lost its CPU, and the driver's one thread does better.
 */
#ifndef GDSFS_COPIES_CROWDING_H
#define GDSFS_COPIES_CROWDING_H

#include "engine/base/util.h"

#include <stdatomic.h>

/* A moment of the calling thread. */
struct usage {
	uint64_t at_ns;
	uint64_t queued_ns;    /* ready to run, but without a CPU; 0 if that was not looked up */
	uint64_t served_bytes; /* by all threads */
};

/* All zero to begin with. Threads that race only shift a pause. */
struct crowding {
	atomic_bool was_slow;	     /* the last read */
	_Atomic uint64_t crowded_ns; /* of the last reads in a row */
	_Atomic uint64_t pause_ns;   /* the last one's length */
	_Atomic uint64_t paused_until_ns;
};

/* Takes one served read into account. */
void crowding_note(struct crowding *crowding, const struct usage *before,
		   const struct usage *after);

/* These three keep the process's own. */
bool crowding_pauses(void);
struct usage crowding_begin_read(void);
void crowding_end_read(const struct usage *before, uint64_t bytes);

#endif
