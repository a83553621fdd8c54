/* String instructions on a store's memory, one element at a time unless they copy or fill. */
#include "store.h"

enum { MOVS, STOS, LODS, CMPS, SCAS };
enum { ONCE, WHILE_EQUAL, WHILE_DIFFERENT };
enum { ZERO_FLAG = 0x4000 }; /* as lahf leaves it */

static uint64_t load(uint64_t address, unsigned size)
{
    uint64_t value = 0;
    memcpy(&value, (void *)address, size);
    return value;
}

/* The flags of a compare, as entry.s saves them. */
static uint64_t compare(uint64_t left, uint64_t right, unsigned size)
{
    uint64_t flags = 0;
#define COMPARE(type)                                                                              \
    if (size == sizeof(type))                                                                      \
    __asm__("cmp %2,%1; lahf; seto %%al" : "+&a"(flags) : "r"((type)left), "r"((type)right) : "cc")
    COMPARE(uint8_t);
    COMPARE(uint16_t);
    COMPARE(uint32_t);
    COMPARE(uint64_t);
    return flags;
}

static void fill(uint64_t to, uint64_t value, unsigned size, uint64_t total)
{
    char pattern[1024];
    for (size_t i = 0; i < least(total, sizeof pattern); i++)
        pattern[i] = (char)(value >> 8 * (i & (size - 1)));
    for (uint64_t done = 0; done < total; done += sizeof pattern)
        store_copy((void *)(to + done), pattern, least(total - done, sizeof pattern));
}

void __store_string(struct registers *r, unsigned instruction)
{
    unsigned size = instruction & 15, op = instruction >> 4 & 15, repeat = instruction >> 8;
    uint64_t count = repeat ? r->cx : 1, done = 0;
    if (op == STOS)
        fill(r->di, r->ax, size, (done = count) * size);
    else if (op == MOVS && r->di - r->si >= count * size)
        store_copy((void *)r->di, (void *)r->si, (done = count) * size);
    while (done < count) {
        uint64_t source = r->si + done * size, destination = r->di + done * size;
        uint64_t value = op == SCAS ? r->ax : load(source, size);
        done++;
        if (op == MOVS) {
            memcpy((void *)destination, &value, size);
        } else if (op == LODS) {
            r->ax = size < 4 ? r->ax >> 8 * size << 8 * size | value : value;
        } else {
            r->flags = compare(value, load(destination, size), size);
            if (!(r->flags & ZERO_FLAG) == (repeat == WHILE_EQUAL))
                break;
        }
    }
    r->si += op == STOS || op == SCAS ? 0 : done * size;
    r->di += op == LODS ? 0 : done * size;
    r->cx -= repeat ? done : 0;
}
