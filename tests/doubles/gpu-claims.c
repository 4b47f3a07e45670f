/* Prints what live processes hold on the driver double, as lines of "KIND GPU PID BYTES". */
#include "tests/doubles/claims.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static void print_claim(void *argument, const struct claim *claim, uint64_t sharers)
{
	static const char *const kinds[CLAIM_KIND_COUNT] = {
		[CLAIM_PROCESS] = "process", [CLAIM_CONTEXT] = "context",
		[CLAIM_MEMORY] = "memory",   [CLAIM_IMPORT] = "import",
		[CLAIM_PINNED] = "pinned",   [CLAIM_PINNED_FILE] = "pinned_file",
	};

	(void)argument;
	(void)sharers;
	printf("%s %u %d %" PRIu64 "\n", kinds[claim->kind], claim->gpu, claim->pid, claim->bytes);
}

int main(void)
{
	int error = claims_open();

	if (error) {
		fprintf(stderr, "gpu-claims: cannot open $CUDA_DOUBLE_DIR: %s\n", strerror(-error));
		return 1;
	}
	claims_visit(print_claim, NULL);
	return 0;
}
