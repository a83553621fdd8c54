/* The stage 0 rules that placement relies on, checked again so that no signer can break them. */
#include "internal.h"

enum { ELF_HEADER_SIZE = 64, TYPE_DYN = 3, MACHINE_X86_64 = 62 };
enum { FLAG_X = 1, FLAG_W = 2, FLAG_R = 4 };
enum { NOTE_HEADER_SIZE = 12, NOTE_POLICY = 1 };

#define IMAGE_END ((uint64_t)1 << 31)
#define MAX_CODE_SIZE ((uint64_t)256 << 20)
#define MAX_NOTE_SIZE ((uint64_t)64 << 10) /* or 62 notes could each have the whole file hashed */

_Static_assert(sizeof(occlum_program_header) == 56, "must match Elf64_Phdr");

static uint64_t page_down(uint64_t address) { return address & ~(uint64_t)(OCCLUM_PAGE_SIZE - 1); }
static uint64_t page_up(uint64_t address) { return page_down(address + OCCLUM_PAGE_SIZE - 1); }

static bool within(uint64_t start, uint64_t length, uint64_t limit)
{
    return start <= limit && length <= limit - start;
}

/* Copies the program headers, so that each is read once, and finds the bytes that are signed. */
static bool read_headers(occlum_image *image, const uint8_t *elf, size_t size)
{
    if (size < ELF_HEADER_SIZE || !same_bytes(elf, "\177ELF\2\1", 6) ||
        load16(elf + 16) != TYPE_DYN || load16(elf + 18) != MACHINE_X86_64 ||
        load16(elf + 54) != sizeof(occlum_program_header))
        return false;

    uint64_t table = load64(elf + 32), count = load16(elf + 56);
    if (count > OCCLUM_MAX_HEADERS || !within(table, count * sizeof(occlum_program_header), size))
        return false;
    image->entry = load64(elf + 24);
    image->header_count = count;
    copy_bytes(image->headers, elf + table, count * sizeof(occlum_program_header));

    for (size_t i = 0; i < count; i++) {
        occlum_program_header *header = &image->headers[i];
        if (header->type == SEGMENT_INTERP ||
            (header->type == SEGMENT_NOTE && header->filesz > MAX_NOTE_SIZE))
            return false;
        if ((header->type == SEGMENT_LOAD || header->type == SEGMENT_NOTE) && header->filesz) {
            if (!within(header->offset, header->filesz, size))
                return false;
            image->contents[i] = elf + header->offset;
        }
        header->offset = 0;
    }
    return true;
}

static bool read_code(occlum_image *image, const occlum_program_header *header,
                      const uint8_t *code)
{
    if ((header->flags & (FLAG_R | FLAG_W | FLAG_X)) != (FLAG_R | FLAG_X) ||
        header->vaddr % OCCLUM_PAGE_SIZE || header->filesz != header->memsz ||
        header->filesz > MAX_CODE_SIZE)
        return false;
    image->code_address = header->vaddr;
    image->code_used = header->filesz;
    image->code_size = page_up(header->filesz);

    uint64_t entry = image->entry - header->vaddr; /* huge if it lies below the code */
    return within(entry, LABEL_SIZE, header->filesz) && load32(code + entry) == OCCLUM_LABEL_MAGIC;
}

bool occlum__read_layout(occlum_image *image, const uint8_t *elf, size_t size)
{
    if (!read_headers(image, elf, size))
        return false;

    size_t loads = 0;
    uint64_t lowest = 0; /* where the next segment may start */
    for (size_t i = 0; i < image->header_count; i++) {
        const occlum_program_header *header = &image->headers[i];
        if (header->type != SEGMENT_LOAD)
            continue;
        if (header->vaddr < lowest || header->filesz > header->memsz ||
            !within(header->vaddr, header->memsz, IMAGE_END))
            return false;
        lowest = page_up(header->vaddr + header->memsz);

        if (++loads == 1) {
            if (!read_code(image, header, image->contents[i]))
                return false;
            lowest += OCCLUM_GUARD_SIZE;
            continue;
        }
        if (header->flags & FLAG_X)
            return false;
        if (loads == 2)
            image->data_address = page_down(header->vaddr);
        image->data_size = lowest - image->data_address;
        if (header->filesz)
            image->data_initialized = page_up(header->vaddr + header->filesz) - image->data_address;
    }
    return loads >= 2;
}

/* The third word of a note for policy 2 in gs, if it holds only known flags. Otherwise 0. */
static uint32_t note_flags(const uint8_t *body, uint64_t size)
{
    if (size != 12 || load32(body) != 2 || load32(body + 4) != OCCLUM_PROFILE_GS)
        return 0;
    return load32(body + 8) <= (NOTE_VAULT | NOTE_PIECES) ? load32(body + 8) : 0;
}

bool occlum__notes_agree(const occlum_image *image, uint32_t *flags)
{
    bool found = false;
    *flags = 0;
    for (size_t i = 0; i < image->header_count; i++) {
        const occlum_program_header *header = &image->headers[i];
        const uint8_t *notes = image->contents[i];
        uint64_t size = header->type == SEGMENT_NOTE ? header->filesz : 0;
        uint64_t slack = header->align == 8 ? 7 : 3;
        for (uint64_t at = 0; at + NOTE_HEADER_SIZE <= size;) {
            uint64_t name = at + NOTE_HEADER_SIZE, name_size = load32(notes + at);
            uint64_t body = (name + name_size + slack) & ~slack, body_size = load32(notes + at + 4);
            if (body + body_size > size)
                break;
            uint32_t asks = note_flags(notes + body, body_size);
            if (load32(notes + at + 8) == NOTE_POLICY && name_size == 7 &&
                (body_size == 8 || asks) && same_bytes(notes + name, "Occlum", 7)) {
                *flags |= asks;
                if (load32(notes + body) != image->approval.policy_version)
                    return false;
                found = true;
            }
            at = (body + body_size + slack) & ~slack;
        }
    }
    return found || image->approval.policy_version == 1;
}
