/*
 * Numbers, sizes, switches and identifiers as people write them. Each parser takes the whole
 * string, and returns 0, -EINVAL for junk or -ERANGE for a value that is too large.
 */
#ifndef GDSFS_BASE_PARSE_H
#define GDSFS_BASE_PARSE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define UUID_SIZE 16
#define UUID_TEXT_SIZE 41

/* Decimal, or hexadecimal after 0x. */
int parse_u64(const char *text, uint64_t *value);
/* "4096", "256M", "256MiB", "256 mb", "1.5G". Every unit is a power of 1,024. */
int parse_size(const char *text, uint64_t *bytes);
/* yes, on, true, 1 and their opposites, in any case. */
int parse_switch(const char *text, bool *value);
/* Exactly `size` bytes, as two digits each. */
int parse_hex(const char *text, uint8_t *bytes, size_t size);
/* 32 digits, with or without the dashes and "GPU-" that nvidia-smi prints. */
int parse_uuid(const char *text, uint8_t uuid[UUID_SIZE]);
/* Writes the form that nvidia-smi prints, and returns `text`. */
const char *format_uuid(const uint8_t uuid[UUID_SIZE], char text[UUID_TEXT_SIZE]);

#endif
