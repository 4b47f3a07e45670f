/*
 * Reads a registered file mapping as DMA would: from the pages that it had when it was pinned.
 * A second mapping of the same pages shows buffered writes and spares the first any touch. Once
 * the kernel has taken a page out of it, that page's bytes come from a snapshot for good.
 */
#include "tests/doubles/cuda/double.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>

#define PAGE_PRESENT (UINT64_C(1) << 63)
#define PAGES_PER_LOOK 512

struct page_cache {
	uint64_t start, size;
	char *alias;
	char *snapshot;
	bool replaced[]; /* for each page; the copy engine's alone */
};

static int pagemap = -1;

/* A process that is not dumpable may not open its own pagemap. */
void page_cache_prepare(void)
{
	bool hidden = prctl(PR_GET_DUMPABLE) != 1;

	if (hidden)
		prctl(PR_SET_DUMPABLE, 1);
	pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	if (hidden)
		prctl(PR_SET_DUMPABLE, 0);
}

static char *map_anonymous(uint64_t size)
{
	void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	return must(start == MAP_FAILED ? NULL : start);
}

/* The kernel does the copy, so that a file that shrinks meanwhile raises no SIGBUS. */
static void take_snapshot(const struct page_cache *cache)
{
	madvise(cache->snapshot, cache->size, MADV_HUGEPAGE);
	for (uint64_t done = 0; done < cache->size; done += GIB) {
		size_t size = min_u64(GIB, cache->size - done);
		struct iovec to = {cache->snapshot + done, size};
		struct iovec from = {cache->alias + done, size};

		if (process_vm_writev(getpid(), &from, 1, &to, 1, 0) < 0)
			return;
	}
}

struct page_cache *page_cache_pin(uint64_t start, uint64_t size)
{
	char *alias = map_anonymous(size);
	struct page_cache *cache;

	if (mremap(pointer_to(start), 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, alias) ==
	    MAP_FAILED) {
		munmap(alias, size);
		return NULL;
	}
	madvise(alias, size, MADV_POPULATE_READ);
	cache = must(calloc(1, sizeof(*cache) + size / (uint64_t)getpagesize()));
	cache->start = start;
	cache->size = size;
	cache->alias = alias;
	cache->snapshot = map_anonymous(size);
	take_snapshot(cache);
	return cache;
}

void page_cache_unpin(struct page_cache *cache)
{
	munmap(cache->alias, cache->size);
	munmap(cache->snapshot, cache->size);
	free(cache);
}

const void *page_cache_locate(struct page_cache *cache, uint64_t address, uint64_t *size)
{
	uint64_t page = (uint64_t)getpagesize();
	uint64_t offset = address - cache->start;
	uint64_t first = offset / page;
	uint64_t count = min_u64((offset + *size - 1) / page - first + 1, PAGES_PER_LOOK);
	uint64_t entries[PAGES_PER_LOOK];
	uint64_t alike = 1;
	ssize_t got = pread(pagemap, entries, count * sizeof(entries[0]),
			    (off_t)(((uintptr_t)cache->alias / page + first) * sizeof(entries[0])));

	for (ssize_t i = 0; i < got / (ssize_t)sizeof(entries[0]); i++)
		if (!(entries[i] & PAGE_PRESENT))
			cache->replaced[first + (uint64_t)i] = true;
	while (alike < count && cache->replaced[first + alike] == cache->replaced[first])
		alike++;
	*size = min_u64(*size, (first + alike) * page - offset);
	return (cache->replaced[first] ? cache->snapshot : cache->alias) + offset;
}
