/* A worker that is broken, or of no known version: $CUDA_DOUBLE_WORKER says how. */
#include "engine/protocol.h"
#include "tests/doubles/fault.h"

#include <stdlib.h>
#include <string.h>

int main(void)
{
	const char *manner = getenv("CUDA_DOUBLE_WORKER");
	uint64_t words[64];

	if (!manner || strcmp(manner, "exit") == 0)
		return 1;
	while (read(WORKER_SOCKET_FD, words, sizeof(words)) > 0) {
		for (size_t i = 0; i < ARRAY_SIZE(words); i++)
			words[i] = next_random();
		if (strcmp(manner, "nonsense") == 0 &&
		    write(WORKER_SOCKET_FD, words, sizeof(words)) < 0)
			return 1;
	}
	return 0;
}
