/* Decides between the mount and this process, and falls back from the one to the other. */
#include "client/lib/part.h"

#include "engine/base/names.h"

#define WAY_FLAGS (GDSFS_VIA_MOUNT | GDSFS_IN_PROCESS)

/* An ioctl takes 0.1 ms more than the same work in process, and an import 0.4 ms more again. */
#define MOUNT_MIN_REGISTERED (2 * MIB)
#define MOUNT_MIN_UNREGISTERED (8 * MIB)
/* Without kernel passthrough, bytes that move in process pass through gdsfsd as well. */
#define MOUNT_MIN_NO_PASSTHROUGH (256 * KIB)

int complete_flags(const struct state *state, bool write, uint32_t *flags)
{
	static const uint32_t engines[] = {[ENGINE_AUTO] = GDSFS_ENGINE_AUTO,
					   [ENGINE_DMA] = GDSFS_ENGINE_DMA,
					   [ENGINE_COMPAT] = GDSFS_ENGINE_COMPAT};
	static const uint32_t ways[] = {
		[VIA_MOUNT] = GDSFS_VIA_MOUNT, [VIA_PROCESS] = GDSFS_IN_PROCESS};
	uint32_t known = ENGINE_FLAGS | WAY_FLAGS | GDSFS_UNORDERED |
			 (write ? GDSFS_DURABLE | GDSFS_APPEND : 0);

	if ((*flags & ~known) || __builtin_popcount(*flags & ENGINE_FLAGS) > 1 ||
	    (*flags & WAY_FLAGS) == WAY_FLAGS)
		return fail(-EINVAL, "the flags %#x are unknown here, or contradict each other",
			    *flags);
	if (!(*flags & ENGINE_FLAGS))
		*flags |= engines[setting(state, SETTING_ENGINE)];
	if (!(*flags & WAY_FLAGS))
		*flags |= ways[setting(state, SETTING_VIA)];
	return 0;
}

bool needs_mount(const struct gdsfs_file *file, uint32_t flags)
{
	/* Only a worker runs libcufile, so that nothing it does can reach the application. */
	return (flags & (GDSFS_VIA_MOUNT | GDSFS_ENGINE_DMA)) ||
	       (!(flags & (ENGINE_FLAGS | GDSFS_IN_PROCESS)) && file->mounted &&
		file->mount.engine == GDSFS_ENGINE_DMA);
}

uint64_t mount_threshold(const struct state *state, const struct gdsfs_file *file, bool registered)
{
	uint64_t chosen = setting(state, SETTING_MOUNT_MIN_SIZE);

	if (chosen)
		return chosen;
	if (!has_feature(file, GDSFS_FEATURE_PASSTHROUGH))
		return MOUNT_MIN_NO_PASSTHROUGH;
	return registered ? MOUNT_MIN_REGISTERED : MOUNT_MIN_UNREGISTERED;
}

void part_fail(struct part *part, int error)
{
	for (size_t i = 0; i < part->count; i++)
		if (is_open(part->ios[i]))
			part->ios[i]->error = -error;
}

static bool any_is_open(const struct part *part)
{
	for (size_t i = 0; i < part->count; i++)
		if (is_open(part->ios[i]))
			return true;
	return false;
}

void part_run(struct part *part)
{
	int stop = part->canceller ? part->canceller->stop : 0;
	int refusal = part->try_mount && !stop ? part_by_mount(part) : -EOPNOTSUPP;

	if (!any_is_open(part))
		return;
	if (stop)
		part_fail(part, stop);
	else if (needs_mount(part->file, part->flags))
		part_fail(part, refusal);
	else
		part_in_process(part);
}
