/* An inode that the kernel knows, and the table of them. nodes.h has the calls. */
#ifndef GDSFS_TREE_NODE_H
#define GDSFS_TREE_NODE_H

#include "engine/base/hash.h"
#include "engine/base/util.h"
#include "fs/base/mount.h"
#include "fs/calls/shares.h"

#include <pthread.h>
#include <sys/queue.h>
#include <sys/stat.h>

/* How long the kernel may trust a name or attributes, unless the mount is immutable. */
#define CACHE_SECONDS 1
/* The same, with room for a slow reply. */
#define CACHE_LIFE_NS ((CACHE_SECONDS + 1) * NS_PER_S)

struct identity {
	uint64_t device;
	uint64_t inode;
	uint64_t generation; /* tells apart bind mounts, and files that had the same number */
};

enum filesystem {
	FILESYSTEM_LOCAL,
	FILESYSTEM_NETWORK,
	FILESYSTEM_FUSE,
	FILESYSTEM_UNASKED, /* of a submount's root until its first use, since asking may hang */
};

/*
 * For how long a descriptor is cached when nobody uses it. The kernel can hold an inode without the
 * daemon knowing, by O_PATH or a bind mount, and a descriptor finds it whatever becomes of its
 * name.
 */
enum keep {
	KEEP_NOT,
	KEEP_BRIEFLY, /* while the kernel may have the name cached, and so make a bind of it */
	KEEP_UNTIL_DELETED, /* or until there are too many, as with the next */
	KEEP_UNTIL_FORGOTTEN,
};

struct node {
	/* Fixed. */
	struct identity identity;
	bool is_directory, is_regular;

	_Atomic uint8_t filesystem; /* enum filesystem */
	struct file_load load;	    /* guarded by the lock of the calls */

	/* Guarded by the table's lock. */
	uint64_t lookups;    /* that the kernel has yet to forget */
	struct node *parent; /* NULL for the root, and once the name is removed */
	char *name;
	struct other_name *other_names; /* of a file with hard links */
	uint64_t named_ns;
	uint64_t alias_until_ns; /* the kernel may still reach it by a name that it has lost */
	struct open_inode *opened;
	TAILQ_ENTRY(node) idle_link;
	UT_hash_handle hh;
	uint8_t keep;	  /* enum keep. It changes only while there are users. */
	bool name_cached; /* the kernel was allowed to cache the name */
	int fd;		  /* O_PATH, or -1. It stays as it is while there are users. */
	uint16_t moving;  /* renames and removals under way */
	uint16_t moves;	  /* and how many have ended, modulo its range */
	uint32_t users;	  /* of the descriptor */
	uint32_t holds;	  /* by children, by calls, and by threads that work outside the lock */

	_Atomic uint32_t writers; /* files that are open for writing */
	/* Open files through whose mappings the mount's cache may hold stores. */
	_Atomic uint32_t mappable_writers;
	uint16_t edits, edits_awaited;	/* of change.c, under the lock of the open inode's cache */
	_Atomic uint16_t refused_users; /* see lookup.c */
	_Atomic bool may_be_cached; /* it has been opened so that the mount's cache can have pages
				       of it */
	_Atomic bool may_be_mapped; /* for writing by kernel passthrough, which outlasts the file */
	_Atomic bool has_set_id;    /* as last seen */
	_Atomic uint64_t known_size;	    /* no cached page has an end of file below it */
	_Atomic uint64_t followed_until_ns; /* see tail_is_followed */
	/* Hashes of the size and times. */
	_Atomic uint64_t attributes_stamp; /* as last told to the kernel */
	_Atomic uint64_t data_stamp;	   /* when its page cache was last known good, or 0 */
};

_Static_assert(sizeof(struct node) <= 232, "a file must take under 300 bytes with its name");

/* The node of a directory. The table's lock guards the rest. */
struct folder {
	struct node node;
	LIST_HEAD(, folder) subfolders;
	LIST_ENTRY(folder) link;
};

/* Nodes with a descriptor and no user. The first is the first to lose it. */
struct idle_list {
	TAILQ_HEAD(, node) nodes;
	size_t count, max;
};

struct nodes {
	struct folder top;    /* the root: always has its descriptor, and is not in the table */
	pthread_mutex_t lock; /* guards all that follows, and is never held over a system call */
	struct node *table;
	/* Apart, so that a walk of a dataset, whose files are kept briefly, evicts no others. */
	struct idle_list idle_folders, idle_files, brief_files;
};

/* A backing inode as one look at it showed it. */
struct sighting {
	int fd; /* O_PATH */
	struct stat st;
	struct identity identity;
	enum filesystem filesystem;
	uint64_t begun_ns; /* before its name was followed */
	bool name_cached;
	enum keep keep;
};

static inline struct node *root_of(struct nodes *nodes)
{
	return &nodes->top.node;
}

static inline struct node *node_of(struct nodes *nodes, fuse_ino_t inode)
{
	return inode == FUSE_ROOT_ID ? root_of(nodes) : (struct node *)(uintptr_t)inode;
}

static inline fuse_ino_t node_id(const struct nodes *nodes, const struct node *node)
{
	return node == &nodes->top.node ? FUSE_ROOT_ID : (uintptr_t)node;
}

static inline uint64_t hash_mix(uint64_t hash, uint64_t value)
{
	hash = (hash ^ value) * UINT64_C(0x9E3779B97F4A7C15);
	return hash ^ hash >> 32;
}

#endif
