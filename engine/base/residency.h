/*
 * Estimates what a request will find in the page cache. The request's ranges are laid end to end
 * and cut into cells, and each cell is judged by a sample. A wrong guess only costs speed.
 */
#ifndef GDSFS_BASE_RESIDENCY_H
#define GDSFS_BASE_RESIDENCY_H

#include "engine/base/util.h"

#define RESIDENCY_CELLS 256
/* A request below this goes through the page cache whatever it holds, so needs no probe. */
#define SMALL_REQUEST (256 * KIB)

/* All zero means that everything is cached. */
struct residency {
	uint64_t total; /* bytes in the request */
	uint8_t absent[RESIDENCY_CELLS / 8];
};

/* Judges the cells whose sample falls in this range, which starts `position` into the request. */
void residency_probe(struct residency *residency, uint64_t position, int fd, uint64_t offset,
		     uint64_t length);
/* The same, for a range that is known not to be cached. */
void residency_mark_absent(struct residency *residency, uint64_t position, uint64_t length);
bool residency_is_cached(const struct residency *residency, uint64_t position);
uint64_t residency_cached_bytes(const struct residency *residency);

/* Whether uncached data of a file this large is better read with O_DIRECT than kept cached. */
bool prefers_direct_reads(int fd, uint64_t file_size);

#endif
