/* What the soak's clients share with the process that starts them and injects the faults. */
#ifndef GDSFS_SOAK_SOAK_H
#define GDSFS_SOAK_SOAK_H

#include "tests/support/request.h"

#define CLIENTS_MAX 256

struct slot {
	pid_t pid;
	uint64_t seed;
	bool on_gpu;
	bool bystander;	     /* another user, at whom no fault is aimed */
	char name[NAME_MAX]; /* of its own file, once it is ready */
	atomic_bool ready;
	atomic_uint_fast64_t operations, errors, bytes;
	atomic_uint_fast64_t busy_since_ns, longest_ns;
};

/* In shared memory. Only the atomics and a slot's name are written by clients. */
struct soak {
	bool faults;	     /* any operation of the owner's clients may fail */
	bool faults_for_all; /* and of the bystanders */
	atomic_bool mount_is_dying;
	atomic_bool over;
	struct file *dataset;	/* everyone reads it, and nobody writes it */
	struct file *shrinking; /* it always holds the start of its model */
	struct slot slots[CLIENTS_MAX];
};

/* Returns when the soak is over, or the mount has died. */
void run_client(struct soak *soak, struct slot *slot);

#endif
