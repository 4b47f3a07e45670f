/* The table of known inodes, and the bounded cache of their descriptors. */
#include "fs/tree/nodes.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/*
 * What is left to do once the lock is released: the last close of a deleted file frees its blocks,
 * and that takes long.
 */
struct leftovers {
	struct node *nodes; /* linked by `parent` */
	int fds[2];
	unsigned int fd_count;
};

static void free_node(struct node *node)
{
	close_fd(&node->fd);
	free(node->name);
	free(node);
}

static void unlock_and_finish(struct nodes *nodes, struct leftovers *leftovers)
{
	pthread_mutex_unlock(&nodes->lock);
	while (leftovers->fd_count)
		close(leftovers->fds[--leftovers->fd_count]);
	while (leftovers->nodes) {
		struct node *node = leftovers->nodes;

		leftovers->nodes = node->parent;
		free_node(node);
	}
}

static void leave_idle(struct nodes *nodes, struct node *node)
{
	if (node->fd >= 0 && !node->users) {
		TAILQ_REMOVE(&nodes->idle, node, idle_link);
		nodes->idle_count--;
	}
}

static void take_descriptor(struct node *node, struct leftovers *leftovers)
{
	leftovers->fds[leftovers->fd_count++] = node->fd;
	node->fd = -1;
	node->keep = node->is_directory;
}

/* Removes the node, and then each ancestor, if nothing needs it. The root always has a user. */
static void prune(struct nodes *nodes, struct node *node, struct leftovers *leftovers)
{
	while (node && !node->lookups && !node->holds && !node->users) {
		struct node *parent = node->parent;

		leave_idle(nodes, node);
		HASH_DEL(nodes->table, node); /* NOLINT(clang-analyzer-core.NullDereference) */
		node->parent = leftovers->nodes;
		leftovers->nodes = node;
		node = parent;
		if (parent)
			parent->holds--;
	}
}

/* Takes `name`. */
static void set_name(struct nodes *nodes, struct node *node, struct node *parent, char *name,
		     struct leftovers *leftovers)
{
	struct node *former = node->parent;

	if (parent)
		parent->holds++;
	free(node->name);
	node->parent = parent;
	node->name = name;
	if (former) {
		former->holds--;
		prune(nodes, former, leftovers);
	}
}

static bool has_name(const struct node *node, const struct node *parent, const char *name)
{
	return node->parent == parent && strcmp(node->name, name) == 0;
}

static bool is_within(const struct node *node, const struct node *ancestor)
{
	while (node && node != ancestor)
		node = node->parent;
	return node;
}

static int rename_node(struct nodes *nodes, struct node *node, struct node *parent,
		       const char *name, struct leftovers *leftovers)
{
	char *copy;

	/* After moves behind the mount, what is known of the ancestors may close a circle. */
	if (has_name(node, parent, name) || (node->is_directory && is_within(parent, node)))
		return 0;
	copy = strdup(name);
	if (!copy)
		return -ENOMEM;
	set_name(nodes, node, parent, copy, leftovers);
	node->keep = node->is_directory;
	return 0;
}

static void adopt(struct nodes *nodes, struct node *node, int fd, struct leftovers *leftovers)
{
	leave_idle(nodes, node);
	node->users++;
	if (node->fd < 0)
		node->fd = fd;
	else
		leftovers->fds[leftovers->fd_count++] = fd;
}

static struct node *find(struct nodes *nodes, const struct identity *identity)
{
	struct node *node;

	HASH_FIND(hh, nodes->table, identity, sizeof(*identity), node);
	return node;
}

static void describe(struct node *node, const struct sighting *sighting)
{
	node->identity = sighting->identity;
	node->filesystem = (uint8_t)sighting->filesystem;
	node->is_directory = S_ISDIR(sighting->st.st_mode);
	node->keep = node->is_directory;
	node->fd = -1;
}

static struct node *add(struct nodes *nodes, const struct sighting *sighting)
{
	struct node *node = calloc(1, sizeof(*node));

	if (!node)
		return NULL;
	describe(node, sighting);
	HASH_ADD(hh, nodes->table, identity, sizeof(node->identity), node);
	if (hash_was_added(node))
		return node;
	free(node);
	return NULL;
}

static int note_name(struct nodes *nodes, struct node *node, struct node *parent, const char *name,
		     const struct sighting *sighting, struct leftovers *leftovers)
{
	if (!has_name(node, parent, name)) {
		/* A rename that overtook this lookup knows better. */
		if (node->named_ns > sighting->begun_ns)
			return 0;
		/* The kernel moves a directory's entry, but gives a file a second one. */
		if (node->name_cached && !node->is_directory)
			node->alias_until_ns = node->named_ns + CACHE_LIFE_NS;
	}
	node->named_ns = now_ns();
	node->name_cached = sighting->name_cached;
	return rename_node(nodes, node, parent, name, leftovers);
}

struct node *node_learn(struct nodes *nodes, struct node *parent, const char *name,
			const struct sighting *sighting)
{
	struct leftovers leftovers = {0};
	struct node *node;

	pthread_mutex_lock(&nodes->lock);
	node = find(nodes, &sighting->identity);
	if (!node)
		node = add(nodes, sighting);
	if (!node || (name && note_name(nodes, node, parent, name, sighting, &leftovers))) {
		prune(nodes, node, &leftovers);
		leftovers.fds[leftovers.fd_count++] = sighting->fd;
		node = NULL;
	} else {
		node->lookups++;
		node->keep |= sighting->keep;
		adopt(nodes, node, sighting->fd, &leftovers);
	}
	unlock_and_finish(nodes, &leftovers);
	return node;
}

struct node *node_move_begin(struct nodes *nodes, const struct sighting *sighting)
{
	struct leftovers leftovers = {0};
	struct node *node;

	pthread_mutex_lock(&nodes->lock);
	node = find(nodes, &sighting->identity);
	if (node) {
		adopt(nodes, node, sighting->fd, &leftovers);
		node->moving++;
		node->keep = node->is_directory;
	} else {
		leftovers.fds[leftovers.fd_count++] = sighting->fd;
	}
	unlock_and_finish(nodes, &leftovers);
	return node;
}

void node_move_end(struct nodes *nodes, struct node *node)
{
	if (!node)
		return;
	pthread_mutex_lock(&nodes->lock);
	node->moving--;
	node->moves++;
	pthread_mutex_unlock(&nodes->lock);
	node_close(nodes, node);
}

void node_forget(struct nodes *nodes, struct node *node, uint64_t lookups)
{
	struct leftovers leftovers = {0};

	pthread_mutex_lock(&nodes->lock);
	node->lookups -= min_u64(lookups, node->lookups);
	prune(nodes, node, &leftovers);
	unlock_and_finish(nodes, &leftovers);
}

void node_adopt(struct nodes *nodes, struct node *node, int fd)
{
	struct leftovers leftovers = {0};

	pthread_mutex_lock(&nodes->lock);
	adopt(nodes, node, fd, &leftovers);
	unlock_and_finish(nodes, &leftovers);
}

static void evict(struct nodes *nodes, struct node *node, struct leftovers *leftovers)
{
	leave_idle(nodes, node);
	take_descriptor(node, leftovers);
}

static void retire(struct nodes *nodes, struct node *node, struct leftovers *leftovers)
{
	if (node->keep) {
		TAILQ_INSERT_TAIL(&nodes->idle, node, idle_link);
		if (++nodes->idle_count > nodes->idle_max)
			evict(nodes, TAILQ_FIRST(&nodes->idle), leftovers);
	} else {
		take_descriptor(node, leftovers);
	}
	prune(nodes, node, leftovers);
}

void node_close(struct nodes *nodes, struct node *node)
{
	struct leftovers leftovers = {0};

	if (!node)
		return;
	pthread_mutex_lock(&nodes->lock);
	if (--node->users == 0)
		retire(nodes, node, &leftovers);
	unlock_and_finish(nodes, &leftovers);
}

void node_place(struct nodes *nodes, struct node *node, struct place *place)
{
	uint64_t now = now_ns();

	pthread_mutex_lock(&nodes->lock);
	place->parent = node->parent;
	if (node->parent) {
		size_t length = strnlen(node->name, sizeof(place->name) - 1);

		node->parent->holds++;
		*(char *)mempcpy(place->name, node->name, length) = '\0';
	}
	place->named_ns = node->named_ns;
	place->moves = node->moves;
	place->has_writer = node->writers;
	place->name_may_be_cached = node->name_cached && now < node->named_ns + CACHE_LIFE_NS;
	place->alias_may_be_cached = now < node->alias_until_ns;
	pthread_mutex_unlock(&nodes->lock);
}

bool node_has_left(struct nodes *nodes, const struct node *node, const struct place *place)
{
	bool has_left;

	pthread_mutex_lock(&nodes->lock);
	has_left = node->moving || node->moves != place->moves;
	pthread_mutex_unlock(&nodes->lock);
	return has_left;
}

void node_drop(struct nodes *nodes, struct node *node)
{
	struct leftovers leftovers = {0};

	if (!node)
		return;
	pthread_mutex_lock(&nodes->lock);
	node->holds--;
	prune(nodes, node, &leftovers);
	unlock_and_finish(nodes, &leftovers);
}

struct node *node_use_nearest(struct nodes *nodes, struct node *node, struct node **next)
{
	struct node *child = NULL;

	pthread_mutex_lock(&nodes->lock);
	for (; node && node->fd < 0; node = node->parent)
		child = node;
	if (node) {
		leave_idle(nodes, node);
		node->users++;
		if (child)
			child->holds++;
	}
	pthread_mutex_unlock(&nodes->lock);
	*next = node ? child : NULL;
	return node;
}

void node_moved(struct nodes *nodes, struct node *node, struct node *parent, const char *name)
{
	struct leftovers leftovers = {0};

	pthread_mutex_lock(&nodes->lock);
	/* Without memory the old name stays, proves stale, and is looked up again. */
	rename_node(nodes, node, parent, name, &leftovers);
	node->named_ns = now_ns();
	unlock_and_finish(nodes, &leftovers);
}

void node_removed(struct nodes *nodes, struct node *node, const struct node *parent,
		  const char *name, bool keep)
{
	struct leftovers leftovers = {0};

	pthread_mutex_lock(&nodes->lock);
	if (has_name(node, parent, name)) {
		set_name(nodes, node, NULL, NULL, &leftovers);
		node->named_ns = now_ns();
		node->name_cached = false;
		node->keep = keep;
	}
	unlock_and_finish(nodes, &leftovers);
}

int node_path(struct nodes *nodes, const struct node *node, char *path, size_t size)
{
	size_t start = size - 1;
	int error = 0;

	if (size < sizeof("/"))
		return -ENAMETOOLONG;
	path[start] = '\0';
	pthread_mutex_lock(&nodes->lock);
	for (; node != &nodes->root; node = node->parent) {
		size_t length = node->parent ? strlen(node->name) : 0;

		if (!node->parent || length >= start) {
			error = node->parent ? -ENAMETOOLONG : -ENOENT;
			break;
		}
		start -= length;
		memcpy(path + start, node->name, length);
		path[--start] = '/';
	}
	pthread_mutex_unlock(&nodes->lock);
	if (start == size - 1)
		path[--start] = '/';
	memmove(path, path + start, size - start);
	return error;
}

/* A file that has a name can be deleted behind the mount, and a descriptor would keep its space. */
static bool expire_one(struct nodes *nodes, uint64_t now)
{
	struct leftovers leftovers = {0};
	struct node *node;

	pthread_mutex_lock(&nodes->lock);
	TAILQ_FOREACH(node, &nodes->idle, idle_link)
		if (!node->is_directory && node->parent && now > node->named_ns + NS_PER_S)
			break;
	if (node)
		evict(nodes, node, &leftovers);
	unlock_and_finish(nodes, &leftovers);
	return node;
}

size_t nodes_expire(struct nodes *nodes)
{
	uint64_t now = now_ns();
	size_t count;

	while (expire_one(nodes, now))
		continue;
	pthread_mutex_lock(&nodes->lock);
	count = HASH_COUNT(nodes->table);
	pthread_mutex_unlock(&nodes->lock);
	return count;
}

void nodes_init(struct nodes *nodes, const struct sighting *root, size_t idle_max)
{
	*nodes = (struct nodes){.idle_max = idle_max, .lock = PTHREAD_MUTEX_INITIALIZER};
	TAILQ_INIT(&nodes->idle);
	describe(&nodes->root, root);
	nodes->root.fd = root->fd;
	nodes->root.users = 1;
}

void nodes_destroy(struct nodes *nodes)
{
	struct node *node = nodes->table;

	HASH_CLEAR(hh, nodes->table);
	while (node) {
		struct node *next = node->hh.next;

		free_node(node);
		node = next;
	}
	close_fd(&nodes->root.fd);
}
