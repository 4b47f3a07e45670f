/* cufile-test FOLDER host|gpu buffered|direct NAME...: runs those groups or tests, for cufile.bats.
 */
#include "tests/cufile/support.h"

static const struct {
	const char *name;
	const struct test *tests;
} groups[] = {
	{"driver", driver_tests}, {"transfer", transfer_tests}, {"batch", batch_tests},
	{"stream", stream_tests}, {"stats", stats_tests},	{"process", process_tests},
	{"exit", exit_tests},
};

/* Each test starts from a closed driver, as in a new process. */
static void run(const struct test *test)
{
	while (cuFileDriverClose_v2().err == CU_FILE_SUCCESS)
		continue;
	puts(test->name);
	fflush(stdout);
	test->run();
}

int main(int argc, char **argv)
{
	CHECK(argc > 4);
	take_setting(&argv[1]);
	for (char **name = &argv[4]; *name; name++) {
		int found = 0;

		for (size_t i = 0; i < ARRAY_SIZE(groups); i++)
			for (const struct test *test = groups[i].tests; test->name; test++)
				if (!strcmp(*name, groups[i].name) || !strcmp(*name, test->name)) {
					run(test);
					found++;
				}
		CHECK(found);
	}
	return 0;
}
