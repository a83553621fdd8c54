/*
 * Records the pages that a lookup touches, as a host does that takes pages away to see the faults.
 * It watches all memory that was mapped for the table and its stores. A system call would fail on
 * such a page, so paging keeps its ciphertext in another store.
 */
#include "cases.h"

enum { ENTRIES = 32, OPEN = 2, MOST_RANGES = 64, LONGEST = 1 << 16, BOTH = PROT_READ | PROT_WRITE };

struct ranges {
    int count;
    uintptr_t start[MOST_RANGES], end[MOST_RANGES];
};

static uint32_t trace[LONGEST];
static volatile int length;

static void record(int number, siginfo_t *info, void *context)
{
    (void)number, (void)context;
    CHECK(length < LONGEST);
    if (length >= OPEN)
        mprotect((void *)((uintptr_t)trace[length - OPEN] * PAGE), PAGE, PROT_NONE);
    trace[length] = (uint32_t)((uintptr_t)info->si_addr / PAGE);
    CHECK(!mprotect((void *)((uintptr_t)trace[length++] * PAGE), PAGE, BOTH));
}

static struct ranges writable(void)
{
    static char text[16384];
    struct ranges found = {0};
    int fd = open("/proc/self/maps", O_RDONLY);
    text[read(fd, text, sizeof text - 1)] = 0;
    close(fd);
    for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n")) {
        found.start[found.count] = strtoul(line, &line, 16);
        found.end[found.count] = strtoul(line + 1, &line, 16);
        found.count += !strncmp(line, " rw", 3);
    }
    return found;
}

static void protect(const struct ranges *now, const struct ranges *before, int protection)
{
    for (int i = 0; i < now->count; i++) {
        uintptr_t start = now->start[i];
        for (int old = 0; old < before->count; old++)
            if (before->start[old] < now->end[i] && before->end[old] > start) {
                if (before->start[old] > start)
                    CHECK(!mprotect((void *)start, before->start[old] - start, protection));
                start = before->end[old];
            }
        if (start < now->end[i])
            CHECK(!mprotect((void *)start, now->end[i] - start, protection));
    }
}

/* Prints a line of pages for each secret index. */
CASE(lookups)
{
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = record, .sa_flags = SA_SIGINFO}, NULL);
    struct ranges before = writable();
    volatile char *table = in_store(arguments[0], ENTRIES * PAGE);
    for (int i = 0; i < ENTRIES; i++)
        table[i * PAGE] = (char)i;
    struct ranges now = writable();
    while (*++arguments) {
        int secret = atoi(*arguments);
        length = 0;
        protect(&now, &before, PROT_NONE);
        int value = table[secret * PAGE];
        protect(&now, &before, BOTH);
        CHECK(value == secret);
        for (int i = 0; i < length; i++)
            printf("%u ", trace[i]);
        puts("");
    }
}
