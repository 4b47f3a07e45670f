/* Asks for huge folios in the only way that the kernel has: by a fault in a marked mapping. */
#include "engine/base/folios.h"

#include "engine/base/fd.h"

#include <sys/mman.h>

void folios_load(int fd, uint64_t offset, uint64_t length)
{
	uint64_t start = align_down(offset, HUGE_FOLIO);
	uint64_t span = align_up(offset + length, HUGE_FOLIO) - start;
	char *mapping;

	if (storage_kind_of(fd) != STORAGE_LOCAL)
		return;
	mapping = mmap(NULL, span, PROT_READ, MAP_PRIVATE, fd, (off_t)start);
	if (mapping == MAP_FAILED)
		return;
	/* Without MADV_SEQUENTIAL, Linux 6.19 reads single pages after a hundred misses. */
	if (madvise(mapping, span, MADV_HUGEPAGE) == 0 &&
	    madvise(mapping, span, MADV_SEQUENTIAL) == 0)
		for (uint64_t at = 0; at < span; at += HUGE_FOLIO)
			if (madvise(mapping + at, page_size(), MADV_POPULATE_READ) < 0)
				break;
	munmap(mapping, span);
}
