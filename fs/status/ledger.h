/* Counts by process or by file, in bounded memory. The caller does the locking. */
#ifndef GDSFS_STATUS_LEDGER_H
#define GDSFS_STATUS_LEDGER_H

#include "engine/base/counts.h"
#include "engine/base/hash.h"

#include <sys/queue.h>
#include <sys/types.h>

/* With a kilobyte of counts and a path each, a full ledger takes 1.3 MiB, and 5 at the worst. */
#define LEDGER_ENTRIES_MAX 1024
#define LEDGER_EVERYONE ((uid_t)-1)

struct ledger_key {
	uint64_t id;
	uint64_t uid;
};

/* What an entry says. */
struct ledger_row {
	struct ledger_key key;
	pid_t pid; /* of a process */
	char *name;
	uint64_t used_ns;
	uint64_t in_process_bytes;
	struct gdsfs_report counts;
};

struct ledger_entry {
	UT_hash_handle hh;
	TAILQ_ENTRY(ledger_entry) link;
	struct ledger_account *account;
	uint64_t named_ns; /* when its name was last looked up */
	struct ledger_row row;
};

/* All zero is an empty one. */
struct ledger {
	struct ledger_entry *entries;
	LIST_HEAD(, ledger_account) accounts;
};

/* Finds the entry and marks it as the latest used. */
struct ledger_entry *ledger_use(struct ledger *ledger, const struct ledger_key *key);
/*
 * Uses or adds the entry, and gives it a copy of the name. In a full ledger, the user who has the
 * most entries loses their least recently used. Returns NULL without memory.
 */
struct ledger_entry *ledger_enter(struct ledger *ledger, const struct ledger_key *key,
				  const char *name);
void ledger_clear(struct ledger *ledger);

struct ledger_rows {
	struct ledger_row *rows;
	size_t count;
};

/* These two take one user's entries, or all for LEDGER_EVERYONE. */
void ledger_sum(const struct ledger *ledger, uint64_t id, uid_t uid, struct ledger_row *sum);
/* Free the rows even after -ENOMEM. */
int ledger_copy(const struct ledger *ledger, uid_t uid, struct ledger_rows *copy);
void ledger_rows_free(struct ledger_rows *copy);

#endif
