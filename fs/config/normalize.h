/* Turns a file as people write it into one that libconfig reads without loss. */
#ifndef GDSFS_CONFIG_NORMALIZE_H
#define GDSFS_CONFIG_NORMALIZE_H

#include <stddef.h>
#include <stdio.h>

/*
 * Writes the text with every value as a string, and each setting on the line where it was.
 * Returns NULL; or the cause of a failure, with *line set.
 */
const char *normalize_config(const char *text, size_t length, FILE *out, unsigned int *line);

#endif
