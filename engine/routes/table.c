/* The routes, in the order in which they are offered a piece. */
#include "engine/routes/routes.h"

const struct route *const routes[] = {&route_ahead,  &route_pinned, &route_dma,
				      &route_direct, &route_staged, NULL};
