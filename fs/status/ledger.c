/* A hash table whose entries also stand, in order of use, in a list for each user. */
#include "fs/status/ledger.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Exists while the user has entries. */
struct ledger_account {
	LIST_ENTRY(ledger_account) link;
	uint64_t uid;
	size_t count;
	TAILQ_HEAD(, ledger_entry) entries; /* least recently used first */
};

/* Quicker than uthash's own, and this is on the path of every transfer. */
static unsigned int hash_of(const struct ledger_key *key)
{
	return (unsigned int)(((key->id ^ key->uid << 20) * UINT64_C(0x9E3779B97F4A7C15)) >> 32);
}

static struct ledger_entry *find_entry(const struct ledger *ledger, const struct ledger_key *key)
{
	unsigned int hash = hash_of(key);
	struct ledger_entry *entry;

	HASH_FIND_BYHASHVALUE(hh, ledger->entries, key, sizeof(*key), hash, entry);
	return entry;
}

struct ledger_entry *ledger_use(struct ledger *ledger, const struct ledger_key *key)
{
	struct ledger_entry *entry = find_entry(ledger, key);

	if (entry && TAILQ_NEXT(entry, link)) {
		TAILQ_REMOVE(&entry->account->entries, entry, link);
		TAILQ_INSERT_TAIL(&entry->account->entries, entry, link);
	}
	return entry;
}

static struct ledger_account *open_account(struct ledger *ledger, uint64_t uid)
{
	struct ledger_account *account;

	LIST_FOREACH(account, &ledger->accounts, link)
		if (account->uid == uid)
			return account;
	account = calloc(1, sizeof(*account));
	if (!account)
		return NULL;
	account->uid = uid;
	TAILQ_INIT(&account->entries);
	LIST_INSERT_HEAD(&ledger->accounts, account, link);
	return account;
}

static void remove_entry(struct ledger *ledger, struct ledger_entry *entry)
{
	struct ledger_account *account = entry->account;

	HASH_DEL(ledger->entries, entry);
	TAILQ_REMOVE(&account->entries, entry, link);
	free(entry->row.name);
	free(entry);
	if (--account->count == 0) {
		LIST_REMOVE(account, link);
		free(account);
	}
}

static void evict(struct ledger *ledger)
{
	struct ledger_account *account, *largest = LIST_FIRST(&ledger->accounts);

	LIST_FOREACH(account, &ledger->accounts, link)
		if (account->count >= largest->count)
			largest = account;
	if (largest)
		remove_entry(ledger, TAILQ_FIRST(&largest->entries));
}

static struct ledger_entry *add_entry(struct ledger *ledger, const struct ledger_key *key)
{
	struct ledger_entry *entry = calloc(1, sizeof(*entry));
	unsigned int hash = hash_of(key);

	if (!entry)
		return NULL;
	entry->row.key = *key;
	HASH_ADD_BYHASHVALUE(hh, ledger->entries, row.key, sizeof(*key), hash, entry);
	if (!hash_was_added(entry)) {
		free(entry);
		return NULL;
	}
	entry->account = open_account(ledger, key->uid);
	if (!entry->account) {
		HASH_DEL(ledger->entries, entry);
		free(entry);
		return NULL;
	}
	TAILQ_INSERT_TAIL(&entry->account->entries, entry, link);
	entry->account->count++;
	return entry;
}

struct ledger_entry *ledger_enter(struct ledger *ledger, const struct ledger_key *key,
				  const char *name)
{
	struct ledger_entry *entry = ledger_use(ledger, key);
	char *copy = strdup(name);

	if (!copy)
		return entry;
	if (!entry && HASH_COUNT(ledger->entries) >= LEDGER_ENTRIES_MAX)
		evict(ledger);
	if (!entry)
		entry = add_entry(ledger, key);
	if (!entry) {
		free(copy);
		return NULL;
	}
	free(entry->row.name);
	entry->row.name = copy;
	return entry;
}

void ledger_clear(struct ledger *ledger)
{
	/* NOLINTBEGIN(*.Malloc): HASH_DEL moves the head on */
	while (ledger->entries)
		remove_entry(ledger, ledger->entries);
	/* NOLINTEND(*.Malloc) */
}

void ledger_sum(const struct ledger *ledger, uint64_t id, uid_t uid, struct ledger_row *sum)
{
	const struct ledger_account *account;

	LIST_FOREACH(account, &ledger->accounts, link) {
		const struct ledger_entry *entry =
			find_entry(ledger, &(struct ledger_key){id, account->uid});

		if (entry && (uid == LEDGER_EVERYONE || account->uid == uid)) {
			report_merge(&sum->counts, &entry->row.counts);
			sum->in_process_bytes += entry->row.in_process_bytes;
		}
	}
}

int ledger_copy(const struct ledger *ledger, uid_t uid, struct ledger_rows *copy)
{
	copy->count = 0;
	copy->rows = reallocarray(NULL, HASH_COUNT(ledger->entries) + 1, sizeof(*copy->rows));
	if (!copy->rows)
		return -ENOMEM;
	for (const struct ledger_entry *entry = ledger->entries; entry; entry = entry->hh.next) {
		struct ledger_row *row = &copy->rows[copy->count];

		if (uid != LEDGER_EVERYONE && entry->row.key.uid != uid)
			continue;
		*row = entry->row;
		row->name = strdup(row->name);
		if (!row->name)
			return -ENOMEM;
		copy->count++;
	}
	return 0;
}

void ledger_rows_free(struct ledger_rows *copy)
{
	for (size_t i = 0; i < copy->count; i++)
		free(copy->rows[i].name);
	free(copy->rows);
	*copy = (struct ledger_rows){0};
}
