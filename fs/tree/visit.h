/* The frame of most operations: have a node's descriptor, and act as the caller meanwhile. */
#ifndef GDSFS_TREE_VISIT_H
#define GDSFS_TREE_VISIT_H

#include "fs/tree/tree.h"

/* Whose rights an operation runs with. */
struct actor {
	struct caller caller;
	bool is_daemon; /* so there is nothing to switch, and `caller` is empty */
};

/* Whether the request needs no switch of rights. */
bool acts_as_daemon(fuse_req_t request);
/* Free it with caller_release. */
int actor_identify(fuse_req_t request, struct actor *actor);
int actor_enter(struct mount *mount, const struct actor *actor);
void actor_leave(struct mount *mount, const struct actor *actor);

struct visit {
	fuse_req_t request;
	struct mount *mount;
	struct node *node;
	int fd; /* O_PATH */
	struct actor actor;
	bool acting;
};

/* Opens the node as the daemon. Call visit_end even after a failure. */
int visit_open(struct visit *visit, fuse_req_t request, fuse_ino_t inode);
/* Takes on the caller's rights, or goes back to the daemon's. Each may be repeated. */
int visit_as_caller(struct visit *visit);
void visit_as_daemon(struct visit *visit);
/* In place of visit_as_caller: the caller's user, without further groups or capabilities. */
int visit_as_bare_user(struct visit *visit);
/* visit_open, then visit_as_caller. */
int visit_begin(struct visit *visit, fuse_req_t request, fuse_ino_t inode);
/* May be called after the reply. */
void visit_end(struct visit *visit);

#endif
