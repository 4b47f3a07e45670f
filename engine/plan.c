/* Cuts ranges into pieces, and accounts for what became of them. */
#include "engine/plan.h"

uint64_t planner_start(struct planner *planner, struct range *ranges, size_t count)
{
	uint64_t total = 0;

	*planner = (struct planner){.range = ranges, .end = ranges + count};
	for (size_t i = 0; i < count; i++) {
		ranges[i].bytes = ranges[i].length;
		ranges[i].error = 0;
		total += ranges[i].length;
	}
	return total;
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
	return piece->range->file == range->file && !range->name &&
	       piece_file_offset(piece) + piece->length == file_offset;
}

struct piece *planner_add(struct planner *planner, struct plan *plan, const struct shape *shape)
{
	struct range *range = planner_peek(planner);
	uint64_t file_offset, rest, place = plan->used, room, least, end;

	if (!range || plan->count == CHUNK_PIECES)
		return NULL;
	file_offset = range->file_offset + planner->offset;
	rest = range->bytes - planner->offset;
	if (shape->alignment > 1 &&
	    (!plan->count ||
	     !continues_in_file(&plan->pieces[plan->count - 1], range, file_offset)))
		place = align_up(place, shape->alignment) + file_offset % shape->alignment;
	room = min_u64(shape->capacity - min_u64(place, shape->capacity), shape->limit);
	if (rest <= room)
		return append_piece(planner, plan, place, rest);
	least = max_u64(shape->cut, PIECE_MIN);
	end = align_down(file_offset + min_u64(room, rest - min_u64(least, rest)), shape->cut);
	if (range->name || end < file_offset + least)
		return NULL;
	return append_piece(planner, plan, place, end - file_offset);
}

struct piece *planner_add_exact(struct planner *planner, struct plan *plan, uint64_t length)
{
	return append_piece(planner, plan, plan->used, length);
}

void planner_abandon(struct planner *planner, int error)
{
	struct range *range;

	while ((range = planner_peek(planner))) {
		range->bytes = planner->offset;
		range->error = error;
	}
}

uint64_t plan_settle(const struct plan *plan)
{
	uint64_t done = 0;

	for (const struct piece *piece = plan->pieces; piece < plan->pieces + plan->count;
	     piece++) {
		struct range *range = piece->range;

		if (piece->done < piece->length && piece->offset + piece->done < range->bytes) {
			range->bytes = piece->offset + piece->done;
			range->error = piece->error;
		}
		done += piece->done;
	}
	return done;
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

uint64_t pieces_length(const struct piece *first, unsigned int count)
{
	return first[count - 1].place + first[count - 1].length - first->place;
}

void pieces_record(struct piece *first, unsigned int count, uint64_t done, int error)
{
	for (struct piece *piece = first; piece < first + count; piece++) {
		piece->done = (uint32_t)min_u64(done, piece->length);
		piece->error = (int16_t)(piece->done < piece->length ? error : 0);
		done -= piece->done;
	}
}
