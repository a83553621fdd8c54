/*
 * Layouts of a program that has a table of pieces: the bytes of duty 18. The verifier has proved
 * that the table is exact. The checks here keep every access in bounds if it is not.
 */
#include "internal.h"

enum { TABLE_VERSION = 1, TABLE_HEADER = 12, FIELD_SIZE = 4 };
enum { INT3 = 0xcc, JUMP = 0xe9, STUB_SIZE = LABEL_SIZE + 1 + FIELD_SIZE };

#define IS_BRANCH (UINT32_C(1) << 31)
#define MAX_COPY_SIZE (UINT64_C(1) << 30)

/* `follows` is the piece that it points into, or the count of pieces if its target never moves. */
struct occlum_piece_field {
    uint32_t at, follows;
};

static uint32_t word(const uint8_t *words, size_t index) { return load32(words + 4 * index); }

static bool fits(int64_t value) { return value >= INT32_MIN && value <= INT32_MAX; }

/* The last of some ascending numbers that is at most `value`, or the first if none is. */
static uint32_t last_up_to(const uint32_t *list, uint32_t count, uint64_t value)
{
    uint32_t first = 0;
    for (; count > 1; count -= count / 2)
        first += list[first + count / 2] <= value ? count / 2 : 0;
    return first;
}

static uint32_t piece_at(const occlum_pieces *pieces, uint64_t offset)
{
    return last_up_to(pieces->starts, pieces->count, offset);
}

/* Sixteen places at a time, since every layout is searched whole. */
static size_t find_magic_quickly(const uint8_t *code, size_t size, size_t at)
{
    typedef int32_t __attribute__((vector_size(16), may_alias, aligned(1))) four;
    typedef uint64_t __attribute__((vector_size(16))) halves;
    for (; size - at >= 16 + 3; at += 16) {
        const uint8_t *here = code + at;
        const int32_t magic = OCCLUM_LABEL_MAGIC;
        const halves found =
            (halves)((*(const four *)here == magic) | (*(const four *)(here + 1) == magic) |
                     (*(const four *)(here + 2) == magic) | (*(const four *)(here + 3) == magic));
        if (found[0] | found[1])
            break;
    }
    return find_magic(code, size, at);
}

/* ---- Reading the table ----------------------------------------------------------------------- */

static bool read_starts(const occlum_pieces *pieces, const uint8_t *words)
{
    uint32_t *starts = pieces->starts;
    for (uint32_t i = 0; i < pieces->count; i++)
        starts[i] = word(words, i);
    starts[pieces->count] = pieces->code_used;
    for (uint32_t i = 0; i < pieces->count; i++)
        if (starts[i] >= starts[i + 1])
            return false;
    return starts[0] == 0;
}

static bool read_fields(const occlum_pieces *pieces, const uint8_t *words, uint32_t count)
{
    uint32_t next = 0, lowest = 0;
    for (uint32_t piece = 0; piece < pieces->count; piece++) {
        const uint32_t end = pieces->starts[piece + 1];
        pieces->first_fields[piece] = next;
        for (; next < count && (word(words, next) & ~IS_BRANCH) < end; next++) {
            const uint32_t at = word(words, next) & ~IS_BRANCH;
            if (at < lowest || end - at < FIELD_SIZE)
                return false;
            lowest = at + FIELD_SIZE;
            const uint32_t target = lowest + load32(pieces->code + at);
            const bool branch = word(words, next) & IS_BRANCH;
            if (branch && target >= pieces->code_used)
                return false;
            pieces->fields[next].at = at;
            pieces->fields[next].follows = branch ? piece_at(pieces, target) : pieces->count;
        }
    }
    pieces->first_fields[pieces->count] = next;
    return next == count;
}

/* Lists the labels, and spoils each: 0f 1f 84 00 starts a NOP of the same length. */
static bool read_labels(const occlum_pieces *pieces, const uint8_t *code)
{
    size_t at = find_magic_quickly(code, pieces->code_used, 0);
    for (uint32_t i = 0; i < pieces->label_count; i++) {
        const size_t next = find_magic_quickly(code, pieces->code_used, at + 4);
        if (next - at < STUB_SIZE || piece_at(pieces, at) != piece_at(pieces, at + LABEL_SIZE))
            return false;
        pieces->labels[i] = (uint32_t)at;
        pieces->label_pieces[i] = piece_at(pieces, at);
        pieces->code[at + 3] = 0;
        at = next;
    }
    return true;
}

occlum_status occlum_read_pieces(occlum_pieces *pieces, const occlum_image *image, void *storage,
                                 size_t capacity)
{
    const uint8_t *code = NULL, *table = NULL;
    uint64_t size = 0;
    fill_bytes(pieces, 0, sizeof *pieces);
    if (!occlum_has_pieces(image))
        return OCCLUM_ERR_ARGUMENT;
    for (size_t i = 0; i < image->header_count; i++)
        if (image->headers[i].type == SEGMENT_LOAD) {
            table = image->contents[i];
            size = image->headers[i].filesz;
            code = code ? code : table;
        }
    if (size < TABLE_HEADER || word(table, 0) != TABLE_VERSION)
        return OCCLUM_ERR_LAYOUT;
    const uint64_t count = word(table, 1), fields = word(table, 2), used = image->code_used;
    if (!count || size != TABLE_HEADER + 4 * (count + fields))
        return OCCLUM_ERR_LAYOUT;
    uint64_t labels = 0;
    for (size_t at = 0; (at = find_magic_quickly(code, used, at)) < used; at += 4)
        labels++;

    pieces->storage_size = 8 * (count + 1 + fields + labels) + used;
    if (capacity < pieces->storage_size)
        return OCCLUM_ERR_NO_ROOM;
    pieces->count = (uint32_t)count;
    pieces->label_count = (uint32_t)labels;
    pieces->code_used = (uint32_t)used;
    pieces->fields = storage;
    pieces->starts = (uint32_t *)(pieces->fields + fields);
    pieces->first_fields = pieces->starts + count + 1;
    pieces->labels = pieces->first_fields + count + 1;
    pieces->label_pieces = pieces->labels + labels;
    pieces->code = (uint8_t *)(pieces->label_pieces + labels);
    pieces->copy_size = used + (count + 2) * OCCLUM_PIECE_ALIGNMENT;
    copy_bytes(pieces->code, code, used);
    if (read_starts(pieces, table + TABLE_HEADER) &&
        read_fields(pieces, table + TABLE_HEADER + 4 * count, (uint32_t)fields) &&
        read_labels(pieces, code))
        return OCCLUM_OK;
    fill_bytes(pieces, 0, sizeof *pieces);
    return OCCLUM_ERR_LAYOUT;
}

/* ---- Making a layout ------------------------------------------------------------------------- */

/*
 * A layout's words are three lists: how far each piece has moved, with a last 0 for what never
 * does; the pieces in their order; and their places in the copy, in that order.
 */
static uint32_t *order_of(const occlum_pieces *pieces, const occlum_layout *layout)
{
    return layout->words + pieces->count + 1;
}

static uint32_t *ordered_places(const occlum_pieces *pieces, const occlum_layout *layout)
{
    return layout->words + 2 * (size_t)pieces->count + 1;
}

static int64_t shift(const occlum_layout *layout, uint32_t piece)
{
    return (int32_t)layout->words[piece];
}

static uint32_t below(uint32_t random, uint64_t limit) { return (uint32_t)(random * limit >> 32); }

/* A Fisher-Yates shuffle. At least one byte lies before each piece, and after the last. */
static void arrange(const occlum_pieces *pieces, const occlum_layout *layout,
                    const uint32_t *random)
{
    uint32_t *order = order_of(pieces, layout);
    order[0] = layout->words[pieces->count] = 0;
    for (uint32_t i = 1; i < pieces->count; i++) {
        const uint32_t other = below(random[i], i + UINT64_C(1));
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
    uint32_t at = below(random[0], layout->size - pieces->copy_size + OCCLUM_PIECE_ALIGNMENT);
    for (uint32_t i = 0; i < pieces->count; i++) {
        const uint32_t *start = &pieces->starts[order[i]];
        at += 1 + (start[0] - at - 1) % OCCLUM_PIECE_ALIGNMENT;
        layout->words[order[i]] = (uint32_t)layout->distance + at - start[0];
        ordered_places(pieces, layout)[i] = at;
        at += start[1] - start[0];
    }
}

static bool write_piece(const occlum_pieces *pieces, const occlum_layout *layout, uint32_t piece,
                        uint8_t *to)
{
    const uint32_t start = pieces->starts[piece], last = pieces->first_fields[piece + 1];
    const int64_t moved = shift(layout, piece);
    copy_bytes(to, pieces->code + start, pieces->starts[piece + 1] - start);
    for (uint32_t i = pieces->first_fields[piece]; i < last; i++) {
        const struct occlum_piece_field field = pieces->fields[i];
        const int64_t value = (int32_t)load32(pieces->code + field.at) - moved +
                              shift(layout, field.follows);
        if (!fits(value))
            return false;
        store32(to + (field.at - start), (uint32_t)value);
    }
    return true;
}

static bool write_copy(const occlum_pieces *pieces, const occlum_layout *layout, uint8_t *copy)
{
    size_t end = 0;
    for (uint32_t i = 0; i < pieces->count; i++) {
        const uint32_t piece = order_of(pieces, layout)[i];
        const uint32_t place = ordered_places(pieces, layout)[i];
        fill_bytes(copy + end, INT3, place - end);
        if (!write_piece(pieces, layout, piece, copy + place))
            return false;
        end = place + (pieces->starts[piece + 1] - pieces->starts[piece]);
    }
    fill_bytes(copy + end, INT3, layout->size - end);
    return find_magic_quickly(copy, end, ordered_places(pieces, layout)[0]) == end;
}

/*
 * Beside the labels' magics and the jumps' fields, the home holds only the bytes 00, cc and e9,
 * none of which is in the magic. Two magics cannot overlap. So a stray one would be a whole field.
 */
static bool write_home(const occlum_pieces *pieces, const occlum_layout *layout, uint8_t *home)
{
    for (uint32_t i = 0; i < pieces->label_count; i++) {
        uint8_t *stub = home + pieces->labels[i];
        const int64_t jump = shift(layout, pieces->label_pieces[i]) - (1 + FIELD_SIZE);
        if (!fits(jump) || jump == OCCLUM_LABEL_MAGIC)
            return false;
        store64(stub, OCCLUM_LABEL_MAGIC);
        stub[LABEL_SIZE] = JUMP;
        store32(stub + LABEL_SIZE + 1, (uint32_t)jump);
    }
    return true;
}

occlum_status occlum_place_pieces(const occlum_pieces *pieces, const occlum_layout *layout,
                                  const uint32_t *random, void *copy, void *home)
{
    if (!pieces->count || !fits(layout->distance) || layout->size > MAX_COPY_SIZE)
        return OCCLUM_ERR_ARGUMENT;
    const int64_t start = layout->distance, end = start + (int64_t)layout->size;
    if ((start < pieces->code_used && end > 0) || !fits(start - pieces->code_used) || !fits(end))
        return OCCLUM_ERR_ARGUMENT;
    if (layout->size < pieces->copy_size)
        return OCCLUM_ERR_NO_ROOM;
    arrange(pieces, layout, random);
    if (write_copy(pieces, layout, copy) && write_home(pieces, layout, home))
        return OCCLUM_OK;
    fill_bytes(copy, INT3, layout->size);
    return OCCLUM_ERR_DRAW_AGAIN;
}

/* ---- Finding a place again ------------------------------------------------------------------- */

int64_t occlum_moved_offset(const occlum_pieces *pieces, const occlum_layout *layout,
                            int64_t offset)
{
    if (offset < 0 || offset >= pieces->code_used)
        return offset;
    return offset + shift(layout, piece_at(pieces, (uint64_t)offset));
}

int64_t occlum_home_offset(const occlum_pieces *pieces, const occlum_layout *layout, int64_t offset)
{
    const uint64_t at = (uint64_t)offset - (uint64_t)layout->distance;
    if (at >= layout->size)
        return offset;
    const uint32_t rank = last_up_to(ordered_places(pieces, layout), pieces->count, at);
    const uint32_t piece = order_of(pieces, layout)[rank], *start = &pieces->starts[piece];
    const uint64_t inside = at - ordered_places(pieces, layout)[rank];
    return inside < start[1] - start[0] ? (int64_t)(start[0] + inside) : offset;
}
