/* The argument of -o, with the generic options that mount(8), fstab and systemd add to it. */
#ifndef GDSFS_CONFIG_MOUNT_OPTIONS_H
#define GDSFS_CONFIG_MOUNT_OPTIONS_H

#include "fs/config/draft.h"

/* Sets the options in order. Relative paths start from `directory`. */
int mount_options_apply(struct draft *draft, const char *options, const char *directory);
/* Sets *file to a new copy of the value of the last config=FILE, or to NULL. */
int mount_options_find_file(struct draft *draft, const char *options, char **file);

#endif
