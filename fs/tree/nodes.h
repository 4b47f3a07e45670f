/*
 * The inodes that the kernel knows, each with the name by which it was last reached. A node's
 * address is its FUSE node id. Few nodes have a descriptor: fs/tree/resolve.h opens the others.
 */
#ifndef GDSFS_TREE_NODES_H
#define GDSFS_TREE_NODES_H

#include "engine/base/hash.h"
#include "engine/base/util.h"
#include "fs/mount.h"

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
};

struct node {
	/* Fixed. */
	struct identity identity;
	uint8_t filesystem; /* enum filesystem */
	bool is_directory;

	/* Guarded by the table's lock. */
	bool keep;	     /* the descriptor is to be cached when nobody uses it */
	bool name_cached;    /* the kernel was allowed to cache the name */
	int fd;		     /* O_PATH, or -1. It stays as it is while there are users. */
	uint16_t moving;     /* renames and removals under way */
	uint16_t moves;	     /* and how many have ended, modulo its range */
	uint32_t users;	     /* of the descriptor */
	uint32_t holds;	     /* by children, and by threads that work outside the lock */
	uint32_t writers;    /* files that are open for writing */
	uint64_t lookups;    /* that the kernel has yet to forget */
	struct node *parent; /* NULL for the root, and once the name is removed */
	char *name;
	uint64_t named_ns;
	uint64_t alias_until_ns; /* the kernel may still reach it by a name that it has lost */
	struct open_inode *opened;
	TAILQ_ENTRY(node) idle_link;
	UT_hash_handle hh;

	_Atomic int64_t known_size; /* as the kernel has it, unless there are writers */
	/* Hashes of the size and times. */
	_Atomic uint64_t attributes_stamp; /* as last told to the kernel */
	_Atomic uint64_t data_stamp;	   /* when its page cache was last known good, or 0 */
};

struct nodes {
	struct node root; /* always has its descriptor, and is not in the table */
	size_t idle_max;
	pthread_mutex_t lock; /* guards all that follows, and is never held over a system call */
	struct node *table;
	TAILQ_HEAD(, node) idle; /* with a descriptor and no user, oldest first */
	size_t idle_count;
};

/* A backing inode as one look at it showed it. */
struct sighting {
	int fd; /* O_PATH */
	struct stat st;
	struct identity identity;
	enum filesystem filesystem;
	uint64_t begun_ns; /* before its name was followed */
	bool name_cached;
	bool keep;
};

static inline struct node *node_of(struct nodes *nodes, fuse_ino_t inode)
{
	return inode == FUSE_ROOT_ID ? &nodes->root : (struct node *)(uintptr_t)inode;
}

static inline fuse_ino_t node_id(const struct nodes *nodes, const struct node *node)
{
	return node == &nodes->root ? FUSE_ROOT_ID : (uintptr_t)node;
}

/* Takes the root's descriptor. */
void nodes_init(struct nodes *nodes, const struct sighting *root, size_t idle_max);
void nodes_destroy(struct nodes *nodes);

/*
 * Counts one lookup of the inode, whose name may be NULL, and takes the sighting's descriptor.
 * Returns the node as if by node_adopt, or NULL without memory.
 */
struct node *node_learn(struct nodes *nodes, struct node *parent, const char *name,
			const struct sighting *sighting);
void node_forget(struct nodes *nodes, struct node *node, uint64_t lookups);

/* Makes the thread a user of node->fd, which becomes `fd` unless it is open already. Takes `fd`. */
void node_adopt(struct nodes *nodes, struct node *node, int fd);
/* Ends one use of node->fd. The node may be gone afterwards. Takes NULL. */
void node_close(struct nodes *nodes, struct node *node);

/* Where a node is, for work outside the lock. */
struct place {
	struct node *parent; /* held until node_drop; NULL if the node has no name */
	char name[1025];     /* the longest that FUSE passes on */
	uint64_t named_ns;
	uint16_t moves;
	bool has_writer;
	bool name_may_be_cached;
	bool alias_may_be_cached;
};

void node_place(struct nodes *nodes, struct node *node, struct place *place);
/* Whether the mount has moved the node since, or is doing so. */
bool node_has_left(struct nodes *nodes, const struct node *node, const struct place *place);
/* Ends a hold. Takes NULL. */
void node_drop(struct nodes *nodes, struct node *node);
/*
 * Makes the thread a user of the descriptor of the node, or else of its nearest ancestor that has
 * one, and returns that node; or NULL. In the second case *next is its child on the way, held.
 */
struct node *node_use_nearest(struct nodes *nodes, struct node *node, struct node **next);

/*
 * Brackets a rename or removal through the mount, during which the thread is a user of the node.
 * The first takes the sighting's descriptor, and returns NULL if the kernel does not know the
 * inode.
 */
struct node *node_move_begin(struct nodes *nodes, const struct sighting *sighting);
void node_move_end(struct nodes *nodes, struct node *node);
/* In between, these record what has become of a name. */
void node_moved(struct nodes *nodes, struct node *node, struct node *parent, const char *name);
void node_removed(struct nodes *nodes, struct node *node, const struct node *parent,
		  const char *name, bool keep);

/* Writes the path from the root, starting with "/". Returns 0 or -errno. */
int node_path(struct nodes *nodes, const struct node *node, char *path, size_t size);

/* Closes the descriptors that files have kept long enough. Returns how many nodes there are. */
size_t nodes_expire(struct nodes *nodes);

#endif
