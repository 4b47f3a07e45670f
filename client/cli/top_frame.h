/* One frame of gdsfs top. */
#ifndef GDSFS_CLI_TOP_FRAME_H
#define GDSFS_CLI_TOP_FRAME_H

#include <json-c/json.h>
#include <stdbool.h>

/* Prints what happened between two readings of stats.json: over the last frame, or as plain text.
 */
void top_print_frame(json_object *before, json_object *now, bool on_screen);

#endif
