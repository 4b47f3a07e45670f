/* Decides whether a read of a file gives what the driver's copy would, and makes that read. */
#include "client/copies/copy.h"

#include "client/copies/context.h"
#include "client/copies/crowding.h"
#include "client/copies/files.h"
#include "client/copies/log.h"
#include "client/copies/summary.h"

#include <errno.h>
#include <stdlib.h>

/* Narrower rows cost a system call or a copy each, and the driver gathers them faster. */
#define ROW_MIN (16 * KIB)

static uint64_t size_of(const struct host_copy *copy)
{
	return copy->width * copy->height * copy->depth;
}

/* From the side's first byte to its last. */
static uint64_t span_of(const struct host_copy *copy, const struct side *side)
{
	return (copy->depth - 1) * side->slice_pitch + (copy->height - 1) * side->pitch +
	       copy->width;
}

/* Makes one row of those that follow each other on both sides. */
static struct host_copy join_rows(struct host_copy copy)
{
	if (copy.height > 1 && (copy.to.pitch != copy.width || copy.from.pitch != copy.width))
		return copy;
	copy.width *= copy.height;
	copy.height = 1;
	if (copy.to.slice_pitch == copy.width && copy.from.slice_pitch == copy.width) {
		copy.width *= copy.depth;
		copy.depth = 1;
	}
	return copy;
}

/* Not a read by dma, from a resident copy or from storage, for which the driver is no match. */
static bool is_bound_by_cpus(const struct vm_area *mapping, uint64_t last_byte)
{
	unsigned char page = 0;

	return read_flags() & GDSFS_ENGINE_COMPAT && source_lacks_resident_copy(mapping->id) &&
	       mincore((void *)(uintptr_t)align_down(last_byte, page_size()), 1, &page) == 0 &&
	       page & 1;
}

/* The checks that most often refuse a copy come first, and each takes under a microsecond. */
static enum verdict prepare(const struct host_copy *copy, struct order *order,
			    struct vm_area *mapping)
{
	uint64_t span = span_of(copy, &copy->from);
	enum verdict verdict = driver_check_source(copy->from.address);

	if (verdict)
		return verdict;
	if (size_of(copy) < COPY_MIN)
		return VERDICT_SMALL;
	if (join_rows(*copy).width < ROW_MIN)
		return VERDICT_NARROW;
	verdict = mapping_find(copy->from.address, span, mapping);
	if (!verdict)
		verdict = driver_check_source(copy->from.address + span - 1);
	if (!verdict)
		verdict = driver_check_target(copy->to.address, span_of(copy, &copy->to));
	if (!verdict)
		verdict = mapping_check_pages(mapping, copy->from.address, 1);
	if (!verdict && crowding_pauses() &&
	    is_bound_by_cpus(mapping, copy->from.address + span - 1))
		verdict = VERDICT_CROWDED;
	return verdict ?: driver_await(order, size_of(copy));
}

static enum verdict read_rows(const struct host_copy *copy, struct source *source, uint64_t offset)
{
	size_t count = copy->height * copy->depth;
	struct gdsfs_io *rows = calloc(count, sizeof(*rows));
	struct usage before;
	int64_t bytes;

	if (!rows)
		return VERDICT_READ_FAILED;
	for (size_t i = 0; i < count; i++) {
		uint64_t y = i % copy->height, z = i / copy->height;

		rows[i].buffer = (void *)(uintptr_t)(copy->to.address + z * copy->to.slice_pitch +
						     y * copy->to.pitch);
		rows[i].offset = offset + z * copy->from.slice_pitch + y * copy->from.pitch;
		rows[i].length = copy->width;
	}
	before = crowding_begin_read();
	bytes = source_read(source, rows, count);
	crowding_end_read(&before, size_of(copy));
	free(rows);
	if (bytes < 0)
		return VERDICT_READ_FAILED;
	return (uint64_t)bytes == size_of(copy) ? VERDICT_SERVED : VERDICT_PAST_END;
}

/* The stream's earlier work may have stored to the mapping, so its pages are checked only now. */
static enum verdict read_file(const struct host_copy *copy, const struct vm_area *mapping)
{
	uint64_t offset = mapping->offset + (copy->from.address - mapping->start);
	uint64_t span = span_of(copy, &copy->from);
	enum verdict verdict = mapping_check_pages(mapping, copy->from.address, span);
	struct host_copy joined = join_rows(*copy);
	struct source *source;

	if (!verdict)
		verdict = source_take(mapping, &source);
	if (verdict)
		return verdict;
	if (span == size_of(copy))
		source_read_ahead(source, offset, span);
	verdict = read_rows(&joined, source, offset);
	source_put(source);
	return verdict;
}

static void report_copy(enum verdict verdict, uint64_t bytes, const char *path)
{
	if (verdict == VERDICT_IGNORED)
		return;
	summary_count(verdict, bytes);
	if (verdict != VERDICT_SERVED && bytes >= COPY_MIN)
		log_unserved(verdict, bytes, path);
}

/* Not inlined, so that a small copy does not pay for its stack. */
__attribute__((noinline)) static bool attempt(const struct host_copy *copy, struct order *order,
					      bool reads)
{
	int saved_errno = errno;
	struct vm_area mapping;
	enum verdict verdict;

	mapping.path[0] = '\0';
	verdict = prepare(copy, order, &mapping);
	if (!verdict && reads)
		verdict = read_file(copy, &mapping);
	if (verdict || reads)
		report_copy(verdict, size_of(copy), mapping.path);
	errno = saved_errno;
	return verdict == VERDICT_SERVED;
}

static bool is_of_interest(const struct host_copy *copy)
{
	return size_of(copy) >= COPY_MIN || (size_of(copy) && summary_is_kept());
}

bool copy_serve(const struct host_copy *copy, struct order order)
{
	return is_of_interest(copy) && attempt(copy, &order, true);
}

bool copy_is_ready(const struct host_copy *copy, struct order *order)
{
	return is_of_interest(copy) && attempt(copy, order, false);
}

bool copy_finish(const struct host_copy *copy)
{
	struct vm_area mapping;
	enum verdict verdict =
		mapping_find(copy->from.address, span_of(copy, &copy->from), &mapping);

	verdict = verdict ?: read_file(copy, &mapping);
	report_copy(verdict, size_of(copy), mapping.path);
	return verdict == VERDICT_SERVED;
}
