/* Opens a user's shared memory object, and checks that nobody else can reach it. */
#include "engine/base/user_table.h"

#include "engine/base/util.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

/* Its pages are allocated first, since a full /dev/shm would otherwise mean SIGBUS. */
static int open_shared(const char *name, size_t size)
{
	char path[64];
	struct stat file;
	int fd;

	snprintf(path, sizeof(path), "/gdsfs-%s-%u", name, geteuid());
	fd = shm_open(path, O_RDWR | O_CREAT, 0600);
	if (fd >= 0 &&
	    (fstat(fd, &file) < 0 || file.st_uid != geteuid() || file.st_nlink != 1 ||
	     (file.st_mode & 077) || TEMP_FAILURE_RETRY(fallocate(fd, 0, 0, (off_t)size)) < 0))
		close_fd(&fd);
	return fd;
}

void *user_table_map(const char *name, size_t size)
{
	int fd = name ? open_shared(name, size) : -1;
	void *table = mmap(NULL, size, PROT_READ | PROT_WRITE,
			   fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);

	close_fd(&fd);
	return table == MAP_FAILED ? NULL : table;
}
