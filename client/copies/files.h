/* The mapped files that are open for reading. Each is closed soon after its last copy. */
#ifndef GDSFS_COPIES_FILES_H
#define GDSFS_COPIES_FILES_H

#include "client/copies/mapping.h"

#include <gdsfs/gdsfs.h>

struct source;

/* Finds or opens the very file that `mapping` shows. If it passes, call source_put. */
enum verdict source_take(const struct vm_area *mapping, struct source **source);
void source_put(struct source *source);
/* Notes that the range is about to be read, and has what is likely to follow loaded meanwhile. */
void source_read_ahead(struct source *source, uint64_t offset, uint64_t length);
/* As gdsfs_read_batch, into memory that is ready. It sets each entry's file. */
int64_t source_read(struct source *source, struct gdsfs_io *ios, size_t count);
/* Whether a read of that file has shown it to have none. This counts as a use of the file. */
bool source_lacks_resident_copy(struct mapped_id id);

#endif
