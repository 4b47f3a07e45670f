/* The library's words: its version, the names of routes and reasons, and the error text. */
#include "client/lib/errors.h"

#include "engine/base/names.h"

#include <gdsfs/gdsfs.h>
#include <stdarg.h>
#include <stdio.h>

static _Thread_local char error_text[512];

void clear_error_text(void)
{
	error_text[0] = '\0';
}

void set_error_text(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(error_text, sizeof(error_text), format, arguments);
	va_end(arguments);
}

const char *gdsfs_error_text(void)
{
	return error_text;
}

const char *gdsfs_version(void)
{
	return GDSFS_VERSION;
}

const char *gdsfs_route_name(uint32_t route)
{
	return route_name(route);
}

const char *gdsfs_reason_name(uint32_t reason)
{
	return reason_name(reason);
}

const char *gdsfs_reason_text(uint32_t reason)
{
	return reason_text(reason);
}
