/* Configuration files. */
#ifndef GDSFS_CONFIG_FILE_H
#define GDSFS_CONFIG_FILE_H

#include "fs/config/draft.h"

/* Sets the options that the file at this absolute path has. */
int file_apply(struct draft *draft, const char *path, bool may_be_missing);
/* The same, for a file that has been read already. */
int file_apply_text(struct draft *draft, const char *path, const char *text, size_t length);

#endif
