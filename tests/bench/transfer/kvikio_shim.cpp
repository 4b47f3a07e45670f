/* KvikIO's C++ interface for C, so that it is measured without the cost of Python. */
#include "tests/bench/transfer/kvikio_shim.h"

#include <cerrno>
#include <cstdio>
#include <kvikio/file_handle.hpp>
#include <optional>
#include <vector>

using kvikio::defaults;

static std::optional<kvikio::FileHandle> file;

template <typename Action> static int attempt(Action action)
{
	try {
		return action() ? 0 : -EIO;
	} catch (const std::exception &error) {
		std::fprintf(stderr, "KvikIO: %s\n", error.what());
		return -EIO;
	}
}

static int configure(unsigned int threads, uint64_t task_size, bool direct)
{
	return attempt([&] {
		if (threads != defaults::num_threads())
			defaults::set_num_threads(threads);
		defaults::set_task_size(task_size);
		defaults::set_auto_direct_io_read(direct);
		/* Otherwise it opens every file a second time, with O_DIRECT. */
		defaults::set_auto_direct_io_write(false);
		return true;
	});
}

static int open_file(const char *path)
{
	return attempt([&] { return !file.emplace(path).closed(); });
}

static int read_here(const char *path, void *buffer, uint64_t length, uint64_t offset)
{
	return attempt([&] {
		if (path)
			return kvikio::FileHandle(path).read(buffer, length, offset, 0) == length;
		return file->read(buffer, length, offset, 0) == length;
	});
}

static int read_by_pool(char *buffer, uint64_t length, const uint64_t *offsets, uint64_t count)
{
	return attempt([&] {
		std::vector<std::future<std::size_t>> futures;
		uint64_t bytes = 0;

		futures.reserve(count);
		/* With a threshold of 0, small reads too go to the pool. */
		for (uint64_t i = 0; i < count; i++)
			futures.push_back(file->pread(buffer + i * length, length, offsets[i],
						      defaults::task_size(), 0));
		for (auto &future : futures)
			bytes += future.get();
		return bytes == count * length;
	});
}

static void close_file()
{
	file.reset();
}

extern "C" const struct kvikio_shim kvikio_shim = {configure, open_file, read_here, read_by_pool,
						   close_file};
