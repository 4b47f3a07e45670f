/* Counts the lookups of backing inodes, words their entries, and forgets them. */
#include "fs/tree/entries.h"

#include "fs/tree/cache.h"
#include "fs/tree/operations.h"
#include "fs/tree/size_floor.h"

#define FOREVER_SECONDS (100.0 * 365 * 24 * 3600)

/*
 * The kernel shares its cached names between users, and judges a directory by its mode and ACL. A
 * network filesystem may have other rules, so there each user must look each name up.
 */
double name_seconds(const struct tree *tree, const struct node *parent)
{
	if (tree->is_shared && parent->filesystem != FILESYSTEM_LOCAL)
		return 0;
	return tree->immutable ? FOREVER_SECONDS : CACHE_SECONDS;
}

double attribute_seconds(const struct tree *tree, const struct node *node)
{
	/* A store changes them with no request; and a refusal needs one, as does a follower. */
	if (node->mappable_writers || node->may_be_mapped || node->refused_users ||
	    tail_is_followed(node))
		return 0;
	/* Nothing but these attributes closes a directory whose names are cached. */
	if (tree->is_shared && node->is_directory)
		return CACHE_SECONDS;
	return tree->immutable ? FOREVER_SECONDS : CACHE_SECONDS;
}

/* The mount has one device number, so a submount's goes into the high half of the inode number. */
uint64_t shown_inode(const struct tree *tree, uint64_t device, uint64_t inode)
{
	if (device == tree->nodes.top.node.identity.device)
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

void show_attributes(struct mount *mount, struct node *node, struct stat *st)
{
	if (node->is_regular) {
		cache_admit_size(mount, node, (uint64_t)st->st_size);
		size_floor_lower(mount, node, (uint64_t)st->st_size);
	}
	/* tar takes a file with no blocks for one hole. */
	if (!st->st_blocks && st->st_size && cache_may_hold_stores(mount, node))
		st->st_blocks = 1;
	node->attributes_stamp = stamp_of(st);
	node->has_set_id = st->st_mode & (S_ISUID | S_ISGID);
	st->st_ino = shown_inode(mount->tree, st->st_dev, st->st_ino);
}

struct node *entry_learn(const struct operation_scope *parent, const char *name,
			 struct sighting *sighting, struct fuse_entry_param *entry)
{
	struct tree *tree = parent->mount->tree;
	double seconds = name_seconds(tree, parent->node);
	struct node *node;

	/* A name is checked at open, so the kernel must say each time which hard link it goes by.
	 */
	sighting->name_cached = seconds > 0 && (tree->immutable || S_ISDIR(sighting->st.st_mode) ||
						sighting->st.st_nlink == 1);
	node = node_learn(&tree->nodes, parent->node, name, sighting);
	if (!node)
		return NULL;
	*entry = (struct fuse_entry_param){
		.ino = node_id(&tree->nodes, node),
		.attr = sighting->st,
		.attr_timeout = sighting->filesystem == FILESYSTEM_UNASKED
					? 0
					: attribute_seconds(tree, node),
		.entry_timeout = sighting->name_cached ? seconds : 0,
	};
	show_attributes(parent->mount, node, &entry->attr);
	return node;
}

static int learn_and_close(const struct operation_scope *parent, const char *name,
			   struct sighting *sighting, struct fuse_entry_param *entry)
{
	struct node *node = entry_learn(parent, name, sighting, entry);

	node_close(&parent->mount->tree->nodes, node);
	return node ? 0 : -ENOMEM;
}

int entry_find(const struct operation_scope *parent, const char *name,
	       struct fuse_entry_param *entry)
{
	struct sighting sighting;
	int error = sight_entry(parent->mount, parent->node, name, &sighting);

	if (error)
		return error;
	/* Unless an open follows, this may be for an O_PATH descriptor. */
	if (usual_keep(parent->mount, sighting.filesystem) != KEEP_NOT)
		sighting.keep = KEEP_UNTIL_DELETED;
	/* The kernel repeats a call only once, so the file must not be able to slip away again. */
	else if (is_repeated_request(parent->request))
		sighting.keep = KEEP_BRIEFLY;
	return learn_and_close(parent, name, &sighting, entry);
}

int entry_find_listed(const struct operation_scope *parent, const char *name,
		      struct fuse_entry_param *entry)
{
	struct sighting sighting;
	int error = sight_listed(parent->mount, parent->node, name, &sighting);

	if (error)
		return error;
	sighting.keep = usual_keep(parent->mount, sighting.filesystem);
	return learn_and_close(parent, name, &sighting, entry);
}

void entry_reply(fuse_req_t request, const struct fuse_entry_param *entry, int error)
{
	struct mount *mount = mount_of(request);

	if (error)
		reply_status(request, error);
	else if (fuse_reply_entry(request, entry) && entry->ino)
		tree_forget(mount, entry->ino, 1);
}

void tree_forget(struct mount *mount, fuse_ino_t inode, uint64_t lookups)
{
	struct nodes *nodes = &mount->tree->nodes;

	node_forget(nodes, node_of(nodes, inode), lookups);
}
