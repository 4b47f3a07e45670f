/* What the routes know of each other. */
#ifndef GDSFS_ROUTES_ROUTES_H
#define GDSFS_ROUTES_ROUTES_H

#include "engine/route.h"

extern const struct route route_ahead, route_pinned, route_dma, route_direct, route_staged;

/* For a route's `start`: leaves the next `length` bytes, at most CHUNK_SIZE_MIN, to staging. */
int staged_start_edge(struct pipeline *pipeline, struct chunk *chunk, uint64_t length);
/* As a route's `start`: reads the next piece into a slot, and does not copy it. */
int staged_start_unsent(struct pipeline *pipeline, struct chunk *chunk);
/* Offers the pieces of a staged chunk for pinning. */
void pinned_offer(struct pipeline *pipeline, struct chunk *chunk);

#endif
