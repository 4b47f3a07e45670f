/* Tells a run of requests from all other load, which several threads serve better. */
#include "fs/pace.h"

#include <linux/fuse.h>

#define BURST_GAP_NS (300 * NS_PER_US)
/* With cached inodes an open takes some 10 us, and a read of 50 KB some 30. */
#define QUICK_NS (150 * NS_PER_US)
#define STREAK_MIN 8
/* More in a row may be read-ahead or asynchronous I/O, of which one caller has many in flight. */
#define TRANSFERS_MAX 2

/* The kernel sends these in nobody's name, and nobody waits for them. */
static bool is_aftermath(uint32_t opcode)
{
	return opcode == FUSE_RELEASE || opcode == FUSE_RELEASEDIR || opcode == FUSE_FORGET ||
	       opcode == FUSE_BATCH_FORGET;
}

bool pace_begin(struct pace *pace, uint32_t opcode, uint32_t caller, uint64_t now)
{
	bool in_burst = now < pace->active_ns + BURST_GAP_NS;
	bool is_transfer = opcode == FUSE_READ || opcode == FUSE_WRITE;

	if (now >= pace->active_ns + PACE_STALL_NS)
		pace->streak = 0;
	pace->active_ns = now;
	if (is_aftermath(opcode))
		return in_burst;
	pace->transfers = is_transfer ? min_u64(pace->transfers, TRANSFERS_MAX) + 1 : 0;
	if (!caller || caller != pace->caller || pace->transfers > TRANSFERS_MAX)
		pace->streak = 0;
	else if (pace->streak < STREAK_MIN)
		pace->streak++;
	pace->caller = caller;
	return in_burst;
}

void pace_end(struct pace *pace, uint64_t begun_ns, uint64_t now)
{
	if (now > begun_ns + QUICK_NS)
		pace->streak = 0;
	pace->active_ns = now;
}

bool pace_in_run(const struct pace *pace, uint64_t now)
{
	return pace->streak >= STREAK_MIN && now < pace->active_ns + PACE_STALL_NS;
}
