/* Faults that a test asks of a double through its environment. */
#ifndef GDSFS_DOUBLES_FAULT_H
#define GDSFS_DOUBLES_FAULT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/*
 * A variable's value names the calls that meet the fault: "NAME" for each call of it, "NAME:N" for
 * the Nth in the process and "NAME%N" for one in N at random. With "NAME@" each call takes a byte
 * off the gate, and the fault comes with the last. The name "any" matches every call.
 */
struct fault {
	char call[64];	  /* empty if the fault is not asked for */
	char mode;	  /* ':', '%', '@' or 0 */
	uint64_t number;  /* N */
	const char *gate; /* if set, calls count only while this path exists */
	atomic_uint_fast64_t matches;
};

/* Reads the variables PREFIX_NAME and PREFIX_WHILE, which is the gate. */
void fault_load(struct fault *fault, const char *prefix, const char *name);
/* `call` may end in a version, such as "_v2". */
bool fault_strikes(struct fault *fault, const char *call);
/* Blocks for as long as the fault's gate exists, or for ever if it has none. */
void fault_hang(const struct fault *fault);

uint64_t setting_number(const char *variable, uint64_t otherwise);
/* The next number of a sequence that TEST_SEED selects. */
uint64_t next_random(void);

#endif
