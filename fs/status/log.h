/* The mount's recent events: kept for .gdsfs/log, and sent to syslog or stderr. */
#ifndef GDSFS_STATUS_LOG_H
#define GDSFS_STATUS_LOG_H

#include "engine/base/util.h"

#include <sys/types.h>
#include <syslog.h>

#define LOG_EVERYONE ((uid_t)-1)

struct event_log;

/*
 * `priority` is syslog's. Only `reader`, the mount's owner and root see the line, unless it is
 * LOG_EVERYONE. The text is escaped, so it may hold any name.
 */
void log_event(struct event_log *log, int priority, uid_t reader, const char *format, ...)
	PRINTF_LIKE(4);

#endif
