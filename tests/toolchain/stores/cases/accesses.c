/* Each form of access must do to a store what it does to ordinary memory, across pages too. */
#include "cases.h"

#include <malloc.h>
#include <setjmp.h>

#define FORM(name, code, ...)                                                                      \
    static uint64_t name(char *at, uint64_t value)                                                 \
    {                                                                                              \
        __asm__ volatile(code : "+a"(value), "+D"(at) : : "rcx", "rdx", "rsi", "r11", "xmm1",      \
                         "xmm2", "memory", "cc");                                                  \
        return value;                                                                              \
    }

FORM(byte, "xor %%al,(%1); add 1(%1),%%al")
FORM(word, "rolw $3,(%1); movswq 1(%1),%0")
FORM(quad, "add %0,(%1); imul 3(%1),%0")
FORM(high_byte, "mov %%ah,(%1); add 2(%1),%%ah")
FORM(through_r11, "mov %1,%%r11; mov (%%r11),%%r11; add %%r11,4(%1); mov %%r11,%0")
FORM(past_r11, "mov %0,%%r11; not %%r11; addl $77,(%1); lea (%%r11,%0,2),%0")
FORM(carry, "mov %1,-8(%%rsp); add %0,%0; mov -8(%%rsp),%%rdx; adc %0,(%%rdx); sbb 8(%%rdx),%0")
FORM(overflow, "mov %1,%%rdx; bswap %%rdx; add %0,%0; bswap %%rdx; seto (%%rdx); setp 1(%%rdx);"
               "cmovs 2(%%rdx),%0")
FORM(as_index, "mov $3,%%ecx; mov %0,-3(%%rcx,%1); sub (%%rcx,%1),%0")
FORM(from_stack, "mov %1,%%rdx; sub %%rsp,%%rdx; add %0,(%%rsp,%%rdx); mov 1(%%rsp,%%rdx),%0")
FORM(bits, "and $127,%%eax; btc %0,(%1); setc %%al")
FORM(x87, "fld1; fildl (%1); fstpt 4(%1); fldt 4(%1); faddp; fistpll 14(%1); mov 14(%1),%0")
FORM(sse, "movq %0,%%xmm1; movups (%1),%%xmm2; paddb %%xmm1,%%xmm2; movups %%xmm2,5(%1);"
          "pextrw $1,%%xmm2,%%eax")
FORM(avx, "vmovups (%1),%%ymm1; vxorps 8(%1),%%ymm1,%%ymm2; vmovups %%ymm2,3(%1);"
          "vextractf128 $1,%%ymm1,%%xmm1; vmovq %%xmm1,%0; vzeroupper")
FORM(fill, "mov %1,%%rdx; mov $5,%%ecx; rep stosq; sub %%rdx,%1; mov %1,%0")
FORM(copy, "lea 40(%1),%%rsi; mov $9,%%ecx; rep movsl; movsw; sub %1,%%rsi; mov %%rsi,%0")
FORM(smear, "mov %1,%%rsi; add $3,%1; mov $20,%%ecx; rep movsb; lodsw")
FORM(search, "mov 21(%1),%%al; mov $40,%%ecx; repne scasb; sete %%cl; mov %%rcx,%0")
FORM(compare, "lea 3(%1),%%rsi; mov $30,%%ecx; repe cmpsb; seta %%ch; mov %%rcx,%0")
FORM(count_down, "mov $7,%%ecx; 1: add %%al,(%1,%%rcx); add 1(%1,%%rcx),%%al; loop 1b")

static uint64_t (*const forms[])(char *, uint64_t) = {
    byte, word, quad, high_byte, through_r11, past_r11, carry,  overflow, as_index,   from_stack,
    bits, x87,  sse,  avx,       fill,        copy,     smear,  search,   compare,    count_down,
};

CASE(instructions)
{
    enum { SPAN = 200, PLACES = 6 };
    static char plain[PLACES][SPAN];
    char *stored = in_store(arguments[0], (PLACES + 2) * PAGE);
    stored += -(uintptr_t)stored % PAGE + PAGE - 40;
    for (int i = 0; i < PLACES * SPAN; i++)
        stored[i / SPAN * PAGE + i % SPAN] = plain[i / SPAN][i % SPAN] = (char)mixed(i);
    for (int offset = 0, turn = 0; offset < 44; offset++)
        for (size_t form = 0; form < sizeof forms / sizeof *forms; form++, turn++) {
            if (forms[form] == avx && !__builtin_cpu_supports("avx"))
                continue;
            char *ours = stored + turn % PLACES * PAGE, *theirs = plain[turn % PLACES];
            errno = 0;
            uint64_t result = forms[form](ours + offset, mixed(turn));
            if (errno || result != forms[form](theirs + offset, mixed(turn)) ||
                memcmp(ours, theirs, SPAN)) {
                printf("form %zu at %d\n", form, offset);
                exit(1);
            }
        }
}

static int by_value(const void *a, const void *b) { return *(int *)a - *(int *)b; }

CASE(library)
{
    enum { COUNT = 300 };
    occlum_store *store = store_named(arguments[0]);
    int *numbers = occlum_store_alloc(store, COUNT * sizeof *numbers);
    for (int i = 0; i < COUNT; i++)
        numbers[i] = i * 7 % COUNT;
    qsort(numbers, COUNT, sizeof *numbers, by_value);
    numbers = realloc(numbers, 9 * PAGE);
    CHECK(occlum_store_of(numbers) == store && malloc_usable_size(numbers) >= 9 * PAGE);
    for (int i = 0; i < COUNT; i++)
        CHECK(numbers[i] == i);
    char *text = (char *)numbers + 2 * PAGE - (uintptr_t)numbers % PAGE - 5, *end;
    sprintf(text, "%d %.2f %s", numbers[42], 2.5, "across a page");
    CHECK(strtol(text, &end, 10) == 42 && strtod(end, &end) == 2.5 &&
          !strcmp(end, " across a page"));
    CHECK(strstr(text, "a page") == text + 15);
    memset(numbers, 7, 9 * PAGE);
    free(numbers);
    char *again = occlum_store_alloc(store, 9 * PAGE);
    for (int i = 0; i < 9 * PAGE; i += 509)
        CHECK(!again[i]);

    sigjmp_buf *buffer = occlum_store_alloc(store, sizeof *buffer);
    sigset_t set;
    if (!sigsetjmp(*buffer, 1)) {
        sigfillset(&set);
        sigprocmask(SIG_BLOCK, &set, NULL);
        siglongjmp(*buffer, 0);
    }
    CHECK(!sigprocmask(SIG_BLOCK, NULL, &set) && !sigismember(&set, SIGINT));
}

/* Says which blocks are in a store, by their sizes. */
CASE(heap)
{
    for (; *arguments; arguments++) {
        size_t size = strtoul(*arguments, NULL, 0);
        char *blocks[] = {malloc(size), calloc(size, 1), aligned_alloc(256, size),
                          realloc(strdup("kept"), size)};
        CHECK(!((uintptr_t)blocks[2] % 256) && !strcmp(blocks[3], "kept") && !blocks[1][size - 1]);
        for (int i = 0; i < 4; i++) {
            putchar(occlum_store_of(blocks[i]) ? 's' : '-');
            free(blocks[i]);
        }
        putchar(' ');
    }
    errno = 0;
    CHECK(!malloc((size_t)1 << 50) && errno == ENOMEM);
}

/* Writes a value of its own to each word of so many MiB, and reads them all back. */
CASE(sweep)
{
    size_t count = (strtoul(arguments[0], NULL, 0) << 20) / sizeof(uint64_t);
    uint64_t *words = malloc(count * sizeof *words), own[PAGE];
    CHECK(words && occlum_store_of(words));
    for (int checks = 0; checks <= 1; checks++)
        for (size_t start = 0; start < count; start += PAGE) {
            uint64_t first = mixed(start), *part = words + start;
            if (checks)
                memcpy(own, part, sizeof own);
            uint64_t wrong = 0;
            for (size_t i = 0; i < PAGE; i++)
                wrong |= own[i] ^ (first + i), own[i] = first + i;
            CHECK(!checks || !wrong);
            if (!checks)
                memcpy(part, own, sizeof own);
        }
    for (size_t i = 0; i < 20000; i++) {
        size_t at = mixed(i) % count;
        CHECK(words[at] == mixed(at - at % PAGE) + at % PAGE);
    }
}

CASE(atomic_at)
{
    char *bytes = in_store(arguments[0], 3 * PAGE);
    int *word = (int *)(bytes + -(uintptr_t)bytes % PAGE + atoi(arguments[1]));
    __asm__ volatile("lock addl $5,%0" : "+m"(*word));
    CHECK(*word == 5);
}

CASE(wild)
{
    volatile char *bytes = in_store("paging", PAGE);
    bytes[strtol(arguments[0], NULL, 0)] = 1;
}

CASE(stack_of)
{
    volatile int *numbers = in_store(arguments[0], 16 * PAGE);
    numbers[5000] = 1;
    CHECK(numbers[5000] == 1 && !numbers[9000]);
}

static int unreadable(void *state, uint64_t offset, void *to, size_t size)
{
    (void)state, (void)offset, (void)to, (void)size;
    return EIO;
}

CASE(broken_store)
{
    struct occlum_store_type type = {"broken", unreadable, NULL, NULL, NULL};
    CHECK(!occlum_store_new(&type, NULL, 1 << 20, 0) && errno == EINVAL);
    type.write = (int (*)(void *, uint64_t, const void *, size_t))unreadable;
    CHECK(!occlum_store_new(&type, NULL, 100, 0) && !occlum_store_alloc(NULL, 1));
    occlum_store_alloc(occlum_store_new(&type, NULL, 1 << 20, 0), 1);
}

/* The host gets a turn once all is written, and another once all is written again. */
CASE(beside_the_host)
{
    enum { PAGES = 64 };
    volatile char *bytes = in_store("paging", PAGES * PAGE);
    char answer;
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < PAGES * PAGE; i++)
            bytes[i] = round ? "a newer secret, "[i % 16] : "a plain secret, "[i % 16];
        CHECK(write(1, "\n", 1) == 1 && read(0, &answer, 1) == 1);
    }
    for (int i = 0; i < PAGES * PAGE; i++)
        CHECK(bytes[i] == "a newer secret, "[i % 16]);
}
