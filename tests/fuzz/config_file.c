/* Fuzzes the reading of a configuration file. */
#include "tests/fuzz/settings.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct draft *draft = draft_create();

	check_outcome(draft, file_apply_text(draft, "/etc/a.conf", (const char *)data, size));
	draft_destroy(draft);
	return 0;
}
