/*
 * miss copy|sealed store|signal   nanoseconds for a write to a page that is not cached
 * oram MIB [paging]               nanoseconds for a read of a word, there and in ordinary memory
 *
 * With -DBEFORE_MAIN=CALL it has no main, and is linked into another program.
 */
#define _GNU_SOURCE
#include <occlum.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#ifdef BEFORE_MAIN

static inline void mark_one_buffer(void)
{
    memset(occlum_store_alloc(occlum_store_oram(1 << 20, NULL), 256), 1, 256);
}

/* The heap's store leaves home, so each access is translated although none will miss. */
static inline void outgrow_the_cache(void)
{
    void *volatile block = malloc(1 << 30);
    free(block);
}

__attribute__((constructor)) static void before_main(void) { BEFORE_MAIN(); }

#else

enum { PAGE = OCCLUM_STORE_PAGE, PAGES = 4096, CACHED = 256 };

/* The paging store's own work, so that a handler can do just the same. */
extern const struct occlum_store_type __store_sealed_type;
void *__store_sealed_new(uint64_t size, occlum_store *below);

static struct occlum_store_type type;
static void *state;
static char *region, *cached[CACHED];

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

static void *map(size_t size, int protection)
{
    return mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static int copy_in(void *bytes, uint64_t offset, void *to, size_t size)
{
    return !memcpy(to, (char *)bytes + offset, size);
}

static int copy_out(void *bytes, uint64_t offset, const void *from, size_t size)
{
    return !memcpy((char *)bytes + offset, from, size);
}

/* It leaves an evicted page's memory in place, which is to its advantage. */
static void fault(int number, siginfo_t *info, void *context)
{
    static unsigned turn;
    char **frame = &cached[turn++ % CACHED], *page = (char *)((uintptr_t)info->si_addr & -PAGE);
    (void)number, (void)context;
    if (*frame) {
        type.write(state, (uint64_t)(*frame - region), *frame, PAGE);
        mprotect(*frame, PAGE, PROT_NONE);
    }
    mprotect(*frame = page, PAGE, PROT_READ | PROT_WRITE);
    type.read(state, (uint64_t)(page - region), page, PAGE);
}

static void miss(const char *work, const char *how)
{
    enum { SIZE = 2 * PAGES * PAGE, ROUNDS = 4 };
    if (strcmp(work, "copy")) {
        type = __store_sealed_type;
        state = __store_sealed_new(SIZE, NULL);
    } else {
        type = (struct occlum_store_type){"copy", copy_in, copy_out, NULL, NULL};
        state = map(SIZE, PROT_READ | PROT_WRITE);
    }
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = fault, .sa_flags = SA_SIGINFO}, NULL);
    region =
        strcmp(how, "store")
            ? map(SIZE, PROT_NONE)
            : occlum_store_alloc(occlum_store_new(&type, state, SIZE, CACHED * PAGE), PAGES * PAGE);
    double start = 0;
    for (int round = -2; round < ROUNDS; round++) {
        start = round ? start : now();
        for (size_t page = 0; page < PAGES; page++)
            ((volatile char *)region)[page * PAGE]++;
    }
    printf("%.0f\n", (now() - start) / (ROUNDS * PAGES));
}

static double reads(const volatile uint64_t *words, size_t size, size_t count)
{
    uint64_t at = 1;
    double start = now();
    for (size_t i = 0; i < count; i++)
        at = (at + words[(at >> 20) % (size / 8)]) * 6364136223846793005 + 1;
    return (now() - start) / (double)count;
}

static void oram(size_t size, const char *below)
{
    occlum_store *store =
        occlum_store_oram(size, below ? occlum_store_paging(16 << 20, NULL) : NULL);
    size -= 16 * PAGE;
    uint64_t *hidden = occlum_store_alloc(store, size), *plain = map(size, PROT_READ | PROT_WRITE);
    memset(plain, 1, size);
    reads(hidden, size, 5000);
    printf("%.0f %.1f\n", reads(hidden, size, 5000), reads(plain, size, 1000000));
}

int main(int argc, char **argv)
{
    if (argc == 4 && !strcmp(argv[1], "miss"))
        miss(argv[2], argv[3]);
    else if (argc >= 3)
        oram(strtoul(argv[2], NULL, 0) << 20, argv[3]);
    return 0;
}

#endif
