/* cufile-loader NAME...: prints the version of the library that each dlopen finds, then the linked.
 */
#include "client/cufile/api.h"

#include <dlfcn.h>
#include <err.h>
#include <stdio.h>

static void print_version(typeof(cuFileGetVersion) *get_version)
{
	int version = 0;

	get_version(&version);
	printf("%d\n", version);
}

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		void *library = dlopen(argv[i], RTLD_NOW);

		if (!library)
			errx(1, "%s", dlerror());
		print_version(dlsym(library, "cuFileGetVersion"));
		dlclose(library);
	}
	print_version(cuFileGetVersion);
	return 0;
}
