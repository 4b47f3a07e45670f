/* gdsfs mount: becomes gdsfsd, which parses the arguments and mounts. */
#include "client/cli/cli.h"

#include <errno.h>
#include <string.h>

int command_mount(int argc, char **argv)
{
	char daemon[PATH_MAX] = "gdsfsd";
	int error = installed_path("libexec/gdsfs/gdsfsd", daemon);

	if (argc < 2)
		return usage_error(argv[0], "mount needs a backing directory and a mountpoint");
	if (error)
		return fail("%s: %s; to mount, install gdsfs by 'make install' or from its .deb",
			    daemon, strerror(-error));
	argv[0] = daemon;
	execv(daemon, argv);
	return fail("%s: %s", daemon, strerror(errno));
}
