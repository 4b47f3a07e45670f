/* Cuts ranges into pieces, and accounts for what became of them. */
#include "engine/plan.h"

void planner_start(struct planner *planner, struct range *ranges, size_t count)
{
	*planner = (struct planner){.range = ranges, .end = ranges + count};
	for (size_t i = 0; i < count; i++) {
		ranges[i].bytes = ranges[i].length;
		ranges[i].error = 0;
	}
}

struct range *planner_peek(struct planner *planner)
{
	for (; planner->range < planner->end; planner->range++) {
		if (planner->offset < planner->range->bytes)
			return planner->range;
		planner->position += planner->range->length - planner->offset;
		planner->offset = 0;
	}
	return NULL;
}

static struct piece *append_piece(struct planner *planner, struct plan *plan, uint64_t place,
				  uint64_t length)
{
	struct piece *piece = &plan->pieces[plan->count++];

	*piece = (struct piece){
		.range = planner->range,
		.offset = planner->offset,
		.length = (uint32_t)length,
		.place = (uint32_t)place,
	};
	plan->used = (uint32_t)(place + length);
	planner->offset += length;
	planner->position += length;
	return piece;
}

static bool continues_in_file(const struct piece *piece, const struct range *range,
			      uint64_t file_offset)
{
	return piece->range->file == range->file &&
	       piece_file_offset(piece) + piece->length == file_offset;
}

struct piece *planner_add(struct planner *planner, struct plan *plan, const struct shape *shape)
{
	struct range *range = planner_peek(planner);
	uint64_t file_offset, rest, place = plan->used, room, length;

	if (!range || plan->count == CHUNK_PIECES)
		return NULL;
	file_offset = range->file_offset + planner->offset;
	rest = range->bytes - planner->offset;
	if (!plan->count || !continues_in_file(&plan->pieces[plan->count - 1], range, file_offset))
		place = align_up(place, shape->alignment) + file_offset % shape->alignment;
	room = min_u64(shape->capacity - min_u64(place, shape->capacity), shape->limit);
	if (rest <= room)
		return append_piece(planner, plan, place, rest);
	if (room < CUT_ROOM)
		return NULL;
	length = align_down(file_offset + room, CUT_UNIT) - file_offset;
	if (rest - length < CUT_UNIT)
		length -= CUT_UNIT;
	return append_piece(planner, plan, place, length);
}

struct piece *planner_add_exact(struct planner *planner, struct plan *plan, uint64_t length)
{
	return append_piece(planner, plan, 0, length);
}

void planner_abandon(struct planner *planner, int error)
{
	struct range *range;

	while ((range = planner_peek(planner))) {
		range->bytes = planner->offset;
		range->error = error;
	}
}

void piece_settle(const struct piece *piece)
{
	struct range *range = piece->range;

	if (piece->done < piece->length && piece->offset + piece->done < range->bytes) {
		range->bytes = piece->offset + piece->done;
		range->error = piece->error;
	}
}

unsigned int plan_file_run(const struct plan *plan, unsigned int first)
{
	unsigned int next = first + 1;

	for (; next < plan->count; next++) {
		const struct piece *before = &plan->pieces[next - 1], *piece = before + 1;

		if (before->place + before->length != piece->place ||
		    !continues_in_file(before, piece->range, piece_file_offset(piece)))
			break;
	}
	return next - first;
}

uint64_t run_length(const struct piece *first, unsigned int count)
{
	return first[count - 1].place + first[count - 1].length - first->place;
}

void run_record(struct piece *first, unsigned int count, uint64_t done, int error)
{
	for (struct piece *piece = first; piece < first + count; piece++) {
		piece->done = (uint32_t)min_u64(done, piece->length);
		piece->error = piece->done < piece->length ? error : 0;
		done -= piece->done;
	}
}
