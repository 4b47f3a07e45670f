/* Opens a node for an operation, and switches to the caller's rights and back. */
#include "fs/tree/visit.h"

/*
 * The kernel has checked the caller's rights already. Acting with them as well makes the backing
 * filesystem agree, set owners, charge quotas and clear setuid bits. Root needs none of that from a
 * daemon that is root, and a daemon without privilege has only its own rights to act with.
 */
bool acts_as_daemon(fuse_req_t request)
{
	const struct daemon_rights *rights = &tree_of(request)->rights;
	const struct fuse_ctx *context = fuse_req_ctx(request);

	return !rights->can_switch ||
	       (context->uid == 0 && rights->self.uid == 0 && context->gid == rights->self.gid);
}

int actor_identify(fuse_req_t request, struct actor *actor)
{
	*actor = (struct actor){.is_daemon = acts_as_daemon(request)};
	return actor->is_daemon ? 0 : caller_identify(request, &actor->caller);
}

int actor_enter(struct mount *mount, const struct actor *actor)
{
	return actor->is_daemon ? 0 : caller_enter(mount, &actor->caller);
}

void actor_leave(struct mount *mount, const struct actor *actor)
{
	if (!actor->is_daemon)
		caller_leave(mount);
}

int visit_open(struct visit *visit, fuse_req_t request, fuse_ino_t inode)
{
	struct mount *mount = mount_of(request);
	struct node *node = node_of(&mount->tree->nodes, inode);
	int error = node_open(mount, node);

	*visit = (struct visit){.request = request, .mount = mount, .fd = -1};
	if (error == -ESTALE)
		expect_repetition(request);
	if (error)
		return error;
	visit->node = node;
	visit->fd = node->fd;
	return 0;
}

int visit_as_caller(struct visit *visit)
{
	int error = 0;

	if (visit->acting)
		return 0;
	if (!visit->actor.caller.groups)
		error = actor_identify(visit->request, &visit->actor);
	if (!error)
		error = actor_enter(visit->mount, &visit->actor);
	visit->acting = !error;
	return error;
}

int visit_as_bare_user(struct visit *visit)
{
	const struct fuse_ctx *context = fuse_req_ctx(visit->request);
	int error;

	visit->actor = (struct actor){.caller = {.uid = context->uid, .gid = context->gid}};
	error = actor_enter(visit->mount, &visit->actor);
	visit->acting = !error;
	return error;
}

void visit_as_daemon(struct visit *visit)
{
	if (visit->acting)
		actor_leave(visit->mount, &visit->actor);
	visit->acting = false;
}

int visit_begin(struct visit *visit, fuse_req_t request, fuse_ino_t inode)
{
	int error = visit_open(visit, request, inode);

	return error ? error : visit_as_caller(visit);
}

void visit_end(struct visit *visit)
{
	visit_as_daemon(visit);
	caller_release(&visit->actor.caller);
	node_close(&visit->mount->tree->nodes, visit->node);
	visit->node = NULL;
}
