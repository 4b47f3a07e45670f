/* The calling thread's error text. */
#ifndef GDSFS_LIB_ERRORS_H
#define GDSFS_LIB_ERRORS_H

#include "engine/base/util.h"

/* Every public call that can fail starts with this. */
void clear_error_text(void);
void set_error_text(const char *format, ...) PRINTF_LIKE(1);

/* Sets the text, and has the value `error`. */
#define fail(error, ...) (set_error_text(__VA_ARGS__), (error))

#endif
