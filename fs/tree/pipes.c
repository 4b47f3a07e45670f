/* Makes large pipes on demand, and lends them out. */
#include "fs/tree/pipes.h"

#include <fcntl.h>
#include <sys/ioctl.h>

static void pipe_close(struct pipe *pipe)
{
	close(pipe->out);
	close(pipe->in);
}

static bool pipe_open(struct pipe *pipe)
{
	int fds[2];

	if (pipe2(fds, O_CLOEXEC | O_NONBLOCK) < 0)
		return false;
	*pipe = (struct pipe){.out = fds[0], .in = fds[1]};
	if (fcntl(pipe->in, F_SETPIPE_SZ, (int)(2 * REQUEST_SIZE_MAX)) >= 0)
		return true;
	pipe_close(pipe);
	return false;
}

bool pipes_take(struct pipes *pipes, struct pipe *pipe)
{
	bool taken = false;

	pthread_mutex_lock(&pipes->lock);
	if (pipes->spare_count) {
		*pipe = pipes->spare[--pipes->spare_count];
		taken = true;
	} else if (pipes->count < PIPES_MAX && pipe_open(pipe)) {
		pipes->count++;
		taken = true;
	}
	pthread_mutex_unlock(&pipes->lock);
	return taken;
}

void pipes_return(struct pipes *pipes, struct pipe *pipe)
{
	int left = 0;
	bool is_empty = ioctl(pipe->out, FIONREAD, &left) == 0 && left == 0;

	if (!is_empty)
		pipe_close(pipe);
	pthread_mutex_lock(&pipes->lock);
	if (is_empty)
		pipes->spare[pipes->spare_count++] = *pipe;
	else
		pipes->count--;
	pthread_mutex_unlock(&pipes->lock);
}

void pipes_close_spare(struct pipes *pipes)
{
	pthread_mutex_lock(&pipes->lock);
	for (; pipes->spare_count; pipes->count--)
		pipe_close(&pipes->spare[--pipes->spare_count]);
	pthread_mutex_unlock(&pipes->lock);
}
