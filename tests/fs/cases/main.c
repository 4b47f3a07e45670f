/* fs-case NAME DIRECTORY OTHER_VIEW: runs one case. Exits with 77 if it cannot run here. */
#include "tests/fs/cases/cases.h"

#include <err.h>

static const char *other_directory;

struct path other_view(const char *name)
{
	struct path path;

	snprintf(path.text, sizeof(path.text), "%s/%s", other_directory, name);
	return path;
}

void skip(const char *why)
{
	puts(why);
	exit(77);
}

int main(int argc, char **argv)
{
	const struct fs_case *tables[] = {file_cases,	name_cases,    lock_cases,
					  race_cases,	content_cases, growth_cases,
					  append_cases, right_cases,   stuck_cases};

	if (argc != 4)
		errx(2, "usage: fs-case NAME DIRECTORY OTHER_VIEW");
	MUST(chdir(argv[2]));
	other_directory = argv[3];
	for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
		for (const struct fs_case *row = tables[i]; row->name; row++) {
			if (strcmp(row->name, argv[1]) == 0) {
				row->run();
				return 0;
			}
		}
	}
	errx(2, "there is no case %s", argv[1]);
}
