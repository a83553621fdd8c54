/* Writing a checked image, and a gate, into memory that the host provides. */
#include "internal.h"

enum { INT3 = 0xcc, MAGIC_FIRST_BYTE = OCCLUM_LABEL_MAGIC & 0xff };

/*
 * A magic that shares a byte with an ID starts in the ID or in the label's own magic. The latter
 * cannot be, for the magic's four bytes all differ. So an ID without the first of them is safe.
 */
int occlum_label_id_usable(uint32_t id)
{
    for (unsigned shift = 0; shift < 32; shift += 8)
        if ((id >> shift & 0xff) == MAGIC_FIRST_BYTE)
            return 0;
    return 1;
}

/* Fails on a label that is cut off or overlaps the next. The verifier approves neither. */
static bool relabel(uint8_t *code, size_t size, uint32_t id)
{
    for (size_t at = find_magic(code, size, 0); at < size;) {
        size_t next = find_magic(code, size, at + 4);
        if (next - at < LABEL_SIZE)
            return false;
        store32(code + at + 4, id);
        at = next;
    }
    return true;
}

/* The index of the first PT_LOAD, or header_count if the image did not pass the check. */
static size_t code_index(const occlum_image *image)
{
    size_t i = 0;
    while (i < image->header_count && image->headers[i].type != SEGMENT_LOAD)
        i++;
    return i;
}

occlum_status occlum_place_code(const occlum_image *image, uint32_t label_id, void *destination,
                                size_t capacity)
{
    size_t index = code_index(image);
    bool mpx = image->approval.profile == OCCLUM_PROFILE_MPX;
    if (index == image->header_count || (mpx && !occlum_label_id_usable(label_id)))
        return OCCLUM_ERR_ARGUMENT;
    if (capacity < image->code_size)
        return OCCLUM_ERR_NO_ROOM;

    uint8_t *code = destination;
    copy_bytes(code, image->contents[index], image->code_used);
    fill_bytes(code + image->code_used, INT3, image->code_size - image->code_used);
    if (mpx && !relabel(code, image->code_used, label_id)) {
        fill_bytes(code, INT3, image->code_size);
        return OCCLUM_ERR_LAYOUT;
    }
    return OCCLUM_OK;
}

occlum_status occlum_place_data(const occlum_image *image, void *destination, size_t capacity)
{
    size_t index = code_index(image);
    if (index == image->header_count)
        return OCCLUM_ERR_ARGUMENT;
    if (capacity < image->data_initialized)
        return OCCLUM_ERR_NO_ROOM;

    uint8_t *data = destination;
    for (size_t i = index + 1; i < image->header_count; i++) {
        const occlum_program_header *header = &image->headers[i];
        if (header->type == SEGMENT_LOAD && header->filesz)
            copy_bytes(data + (header->vaddr - image->data_address), image->contents[i],
                       header->filesz);
    }
    return OCCLUM_OK;
}

occlum_status occlum_place_gate(uint32_t label_id, const void *body, size_t size, void *page)
{
    uint8_t *gate = page;
    fill_bytes(gate, INT3, OCCLUM_PAGE_SIZE);
    if (size > OCCLUM_PAGE_SIZE - LABEL_SIZE)
        return OCCLUM_ERR_NO_ROOM;
    if (!occlum_label_id_usable(label_id) || find_magic(body, size, 0) != size)
        return OCCLUM_ERR_ARGUMENT;

    /* Volatile, or a compiler that knows the ID could put the whole label in the host's code. */
    volatile uint32_t magic = OCCLUM_LABEL_MAGIC;
    store32(gate, magic);
    store32(gate + 4, label_id);
    copy_bytes(gate + LABEL_SIZE, body, size);
    return OCCLUM_OK;
}
