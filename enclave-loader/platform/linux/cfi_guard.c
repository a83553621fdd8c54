/*
 * Recognises the inside of a cfi_guard, for the signal handler.
 *
 * In approved code every indirect jump or call ends a guard, and no instructions overlap. So %rip
 * is inside a guard exactly when the instructions from there on are the tail of one. Only their
 * opcodes and lengths matter: the verifier has matched the operands.
 */
#include "platform/linux/linux.h"

enum kind { OTHER, ADD, BRANCH, MOVE, CHECK, TRANSFER };

static bool is_prefix(uint8_t byte)
{
    return (byte & 0xf0) == 0x40 || (byte & 0xe7) == 0x26 || (byte & 0xfc) == 0x64 ||
           byte == 0xf2 || byte == 0xf3;
}

/* The length of a ModRM byte with its SIB byte and displacement. */
static int operand_length(uint8_t modrm, uint8_t sib)
{
    int mod = modrm >> 6, has_sib = (modrm & 7) == 4;
    if (mod == 3)
        return 1;
    bool no_base = mod == 0 && ((has_sib ? sib : modrm) & 7) == 5;
    return 1 + has_sib + (mod == 1 ? 1 : mod == 2 || no_base ? 4 : 0);
}

/* Classifies the instruction at *at, and steps over it unless it is OTHER. */
static enum kind next(const uint8_t **at, const uint8_t *end)
{
    while (*at < end && is_prefix(**at))
        ++*at;
    uint8_t b[4];
    for (int i = 0; i < 4; i++)
        b[i] = end - *at > i ? (*at)[i] : 0;

    if (b[0] == 0x03 || b[0] == 0x89 || b[0] == 0x8b) {
        *at += 1 + operand_length(b[1], b[2]);
        return b[0] == 0x03 ? ADD : MOVE;
    }
    if (b[0] == 0x75 || (b[0] == 0x0f && b[1] == 0x85)) {
        *at += b[0] == 0x75 ? 2 : 6;
        return BRANCH;
    }
    if (b[0] == 0x0f && b[1] == 0x1a) {
        *at += 2 + operand_length(b[2], b[3]);
        return CHECK;
    }
    return b[0] == 0xff && ((b[1] & 0xf8) == 0xd0 || (b[1] & 0xf8) == 0xe0) ? TRANSFER : OTHER;
}

const uint8_t *cfi_guard_transfer(const uint8_t *rip, const uint8_t *end, bool mpx)
{
    /* The gs guard's first instruction only loads a constant: nothing has happened before it. */
    static const enum kind gs_guard[] = {ADD, BRANCH, MOVE, ADD, TRANSFER};
    static const enum kind mpx_guard[] = {MOVE, CHECK, CHECK, TRANSFER};

    for (const enum kind *tail = mpx ? mpx_guard : gs_guard;; tail++) {
        const uint8_t *at = rip, *start = rip;
        for (const enum kind *expected = tail; next(&at, end) == *expected; expected++, start = at)
            if (*expected == TRANSFER)
                return start;
        if (*tail == TRANSFER)
            return NULL;
    }
}

bool may_hold_long_check(const uint8_t *code, size_t size)
{
    bool prefixed = false; /* the run of prefixes that ends here holds f2 or f3 */
    for (size_t i = 0; i + 2 < size; i++) {
        if (prefixed && code[i] == 0x0f && code[i + 1] == 0x1a &&
            operand_length(code[i + 2], 0) > 1)
            return true;
        prefixed = is_prefix(code[i]) && (prefixed || code[i] == 0xf2 || code[i] == 0xf3);
    }
    return false;
}
