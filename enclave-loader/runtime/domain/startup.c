#include "domain/startup.h"
#include "domain/control.h"

#include <elf.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { AT_GATE = 48, MAX_STRINGS = 2 << 20, STACK_LEFT = 8192 };

int strings_add(struct strings *strings, const char *bytes, size_t size)
{
    if (size > MAX_STRINGS - strings->size)
        return -E2BIG;
    if (strings->size + size > strings->capacity) {
        size_t capacity = 2 * (strings->size + size);
        char *grown = realloc(strings->bytes, capacity);
        if (!grown)
            return -ENOMEM;
        strings->bytes = grown;
        strings->capacity = capacity;
    }
    memcpy(strings->bytes + strings->size, bytes, size);
    strings->size += size;
    return 0;
}

/* No thread of the domain runs yet, so plain stores will do. */
int startup_prepare(struct domain *domain, const struct image *image, const struct startup *startup,
                    struct context *context)
{
    const occlum_image *checked = &image->checked;
    const struct strings *strings = startup->strings;
    size_t headers_size = checked->header_count * sizeof *checked->headers;
    uint64_t entry = domain->program.bias + checked->entry;
    uint64_t text = domain->stack_end - 8 - strings->size;
    uint64_t random = (text - 16) & -UINT64_C(16), headers = random - headers_size;
    const uint64_t auxiliary[][2] = {
        {AT_PHDR, to_guest(domain, headers)},
        {AT_PHENT, sizeof *checked->headers},
        {AT_PHNUM, checked->header_count},
        {AT_PAGESZ, PAGE},
        {AT_BASE, to_guest(domain, domain->program.bias)},
        {AT_ENTRY, to_guest(domain, entry)},
        {AT_UID, startup->user->uid.real},
        {AT_EUID, startup->user->uid.effective},
        {AT_GID, startup->user->gid.real},
        {AT_EGID, startup->user->gid.effective},
        {AT_SECURE, 0},
        {AT_CLKTCK, 100},
        {AT_RANDOM, to_guest(domain, random)},
        {AT_EXECFN, to_guest(domain, text)},
        {AT_GATE, to_guest(domain, window_gate(&domain->window))},
        {AT_NULL, 0},
    };
    size_t words = 3 + strings->arguments + strings->variables;
    uint64_t top = (headers - sizeof auxiliary - 8 * words) & -UINT64_C(16);
    if (top < domain->stack_start + STACK_LEFT)
        return -E2BIG;

    if (strings->size)
        memcpy((void *)text, strings->bytes, strings->size);
    memcpy((void *)headers, checked->headers, headers_size);
    platform_random((void *)random, 16);
    uint64_t *word = (uint64_t *)top;
    *word++ = strings->arguments;
    domain->arguments_start = to_guest(domain, text);
    for (int list = 0; list < 2; list++, *word++ = 0) {
        domain->arguments_end = to_guest(domain, text);
        for (size_t i = list ? strings->variables : strings->arguments; i--;) {
            *word++ = to_guest(domain, text);
            text += strlen((const char *)text) + 1;
        }
    }
    memcpy(word, auxiliary, sizeof auxiliary);

    platform_clear_context(context);
    context->reg[RIP] = entry;
    return domain->convention->start(domain, context->reg, top,
                                     control_first_distance(domain, top));
}
