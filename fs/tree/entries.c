/* Looks names up, and forgets them. */
#include "fs/tree/entries.h"

#include "fs/tree/operations.h"

#define FOREVER_SECONDS (100.0 * 365 * 24 * 3600)

double cache_seconds(const struct tree *tree)
{
	return tree->immutable ? FOREVER_SECONDS : CACHE_SECONDS;
}

/* The mount has one device number, so a submount's goes into the high half of the inode number. */
uint64_t shown_inode(const struct tree *tree, uint64_t device, uint64_t inode)
{
	if (device == tree->nodes.root.identity.device)
		return inode;
	return inode ^ (hash_mix(0, device) >> 34 | UINT64_C(1) << 30) << 32;
}

uint64_t stamp_of(const struct stat *st)
{
	const int64_t fields[] = {st->st_size,	       st->st_mode,	   st->st_mtim.tv_sec,
				  st->st_mtim.tv_nsec, st->st_ctim.tv_sec, st->st_ctim.tv_nsec};
	uint64_t hash = 0;

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		hash = hash_mix(hash, (uint64_t)fields[i]);
	return hash | 1;
}

void show_attributes(const struct tree *tree, struct node *node, struct stat *st)
{
	node->attributes_stamp = stamp_of(st);
	node->known_size = st->st_size;
	st->st_ino = shown_inode(tree, st->st_dev, st->st_ino);
}

struct node *entry_learn(const struct visit *parent, const char *name, struct sighting *sighting,
			 struct fuse_entry_param *entry)
{
	struct tree *tree = parent->mount->tree;
	struct node *node;

	/* A node has one name, so the kernel must say each time which hard link it goes by. */
	sighting->name_cached =
		tree->immutable || S_ISDIR(sighting->st.st_mode) || sighting->st.st_nlink == 1;
	node = node_learn(&tree->nodes, parent->node, name, sighting);
	if (!node)
		return NULL;
	*entry = (struct fuse_entry_param){
		.ino = node_id(&tree->nodes, node),
		.attr = sighting->st,
		.attr_timeout = cache_seconds(tree),
		.entry_timeout = sighting->name_cached ? cache_seconds(tree) : 0,
	};
	show_attributes(tree, node, &entry->attr);
	return node;
}

int entry_find(const struct visit *parent, const char *name, struct fuse_entry_param *entry)
{
	struct sighting sighting;
	struct node *node;
	int error = sight_entry(parent->mount, parent->node, name, &sighting);

	if (error)
		return error;
	/* The kernel repeats a call only once, so the file must not be able to slip away again. */
	sighting.keep = is_repeated_request(parent->request);
	node = entry_learn(parent, name, &sighting, entry);
	node_close(&parent->mount->tree->nodes, node);
	return node ? 0 : -ENOMEM;
}

void entry_reply(fuse_req_t request, const struct fuse_entry_param *entry, int error)
{
	struct mount *mount = mount_of(request);

	if (error)
		reply_status(request, error);
	else if (fuse_reply_entry(request, entry) && entry->ino)
		tree_forget(mount, entry->ino, 1);
}

void tree_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	struct tree *tree = tree_of(request);
	struct fuse_entry_param entry = {0};
	struct visit visit;
	int error = visit_begin(&visit, request, parent);

	if (!error)
		error = entry_find(&visit, name, &entry);
	visit_end(&visit);
	if (error == -ENOENT && tree->immutable) {
		entry.entry_timeout = cache_seconds(tree); /* with no inode: a cached absence */
		error = 0;
	} else if (error == -ENOENT && node_check_path(request, node_of(&tree->nodes, parent))) {
		error = -ESTALE;
	}
	entry_reply(request, &entry, error);
}

void tree_forget(struct mount *mount, fuse_ino_t inode, uint64_t lookups)
{
	struct nodes *nodes = &mount->tree->nodes;

	node_forget(nodes, node_of(nodes, inode), lookups);
}
