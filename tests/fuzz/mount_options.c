/* Fuzzes the argument of -o. It opens no file that config= names. */
#include "fs/config/mount_options.h"

#include "tests/fuzz/settings.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct draft *draft = draft_create();
	char *options = string_of(data, size), *file;
	int error = mount_options_find_file(draft, options, &file);

	check_outcome(draft, error ? error : mount_options_apply(draft, options, "/cwd"));
	REQUIRE(strlen(draft->kernel_options) < KERNEL_OPTIONS_SIZE);
	free(file);
	free(options);
	draft_destroy(draft);
	return 0;
}
