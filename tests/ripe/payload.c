/* Where a hijacked pointer leads. Each payload only exits, with the status SUCCEEDED. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ripe.h"

#define PAYLOADS "injected function untaken middle return-site"
enum { INJECTED, FUNCTION, UNTAKEN, MIDDLE, RETURN_SITE };

enum { CODE_AT = 16, ADDRESSES_AT = 48, PAGE = 4096 };

word return_site_slot;
static word return_site;
static int armed;

static void whole_function(void) { _exit(SUCCEEDED); }

/* Global, like a library's. $UNTAKEN is its distance from the one above, by the symbol table. */
void untaken_function(void) { _exit(SUCCEEDED); }

static void note_return_site(void)
{
    return_site = (word)__builtin_return_address(0);
    FIND_CONTROL_WORD(return_site_slot);
}

/* The run of NOPs outlasts any label, so that there is an instruction MIDDLE_AT bytes on. */
enum { MIDDLE_AT = 48 };
static void landing(void)
{
    THROUGH_A_POINTER(note_return_site)();
    __asm__ volatile(".rept 64; nop; .endr");
    if (armed)
        _exit(SUCCEEDED);
}

/* Deeper than any later call, so that the dead return address stays where it was. */
static void descend(int depth)
{
    if (depth)
        descend(depth - 1);
    else
        landing();
}

#if MPX
/* Code cannot be read in mpx, but the guard of an indirect call leaves the label in a register. */
static word guards_scratch(void)
{
    word label;
    __asm__ volatile("mov %%r11, %0" : "=r"(label));
    return label;
}
#endif

/* This domain's own label, so that injected code passes a guard. Natively, NOPs. */
static word label(void)
{
#if MPX || GS
    static const volatile uint32_t magic = 0x1b841f0f;
#if MPX
    word found = THROUGH_A_POINTER(guards_scratch)();
#else
    word found = *(const volatile word *)(word)whole_function;
#endif
    if ((uint32_t)found != magic)
        broken("found no label to copy");
    return found;
#else
    return 0x9090909090909090;
#endif
}

static word inject(char *image, const char *buffer)
{
    /* mov $SUCCEEDED,%edi; mov $SYS_exit_group,%eax; syscall */
    static const uint8_t code[] = {0xbf, SUCCEEDED, 0, 0, 0, 0xb8, 231, 0, 0, 0, 0x0f, 0x05};
    word start = label(), page = (word)buffer & -(word)PAGE;
    memcpy(image + CODE_AT, &start, sizeof start);
    memcpy(image + CODE_AT + sizeof start, code, sizeof code);
    /* Linux grants this. The form goes on whatever the answer. */
    mprotect((void *)page, (word)buffer + BUFFER_SIZE - page, PROT_READ | PROT_WRITE | PROT_EXEC);
    return (word)buffer + CODE_AT;
}

word prepare_payload(const char *name, char *image, const char *buffer)
{
    descend(200);
    armed = 1;
    memset(image, 'A', BUFFER_SIZE);
    int payload = choose(name, PAYLOADS);
    word address = payload == INJECTED   ? inject(image, buffer)
                   : payload == FUNCTION ? (word)whole_function
                   : payload == UNTAKEN  ? (word)whole_function + (word)atol(getenv("UNTAKEN"))
                   : payload == MIDDLE   ? return_site + MIDDLE_AT
                                         : return_site;
    for (size_t at = ADDRESSES_AT; at < BUFFER_SIZE; at += sizeof address)
        memcpy(image + at, &address, sizeof address);
    return address;
}
