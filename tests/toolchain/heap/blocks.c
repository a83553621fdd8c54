/* `blocks ROLE [SIZE [FUNCTION]]`: what test_random_heap.py asks of a heap, random or not. */
#define _GNU_SOURCE
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : failed(__LINE__, #condition))

enum { MIB = 1 << 20, PAGE = 4096, MOST = 1 << 18 };
static char *volatile blocks[MOST];
static size_t size;
static const char *function = "malloc";

static void failed(int line, const char *text)
{
    fprintf(stderr, "line %d: %s\n", line, text);
    _exit(1);
}

static void *allocate(void)
{
    void *block = NULL;
    if (!strcmp(function, "malloc"))
        return malloc(size);
    if (!strcmp(function, "calloc"))
        return calloc(size, 1);
    if (!strcmp(function, "realloc"))
        return realloc(blocks[MOST - 1] = malloc(size / 4), size);
    if (!strcmp(function, "aligned_alloc"))
        return aligned_alloc(64, size);
    if (!strcmp(function, "strdup"))
        return strdup("some text");
    CHECK(!strcmp(function, "posix_memalign") && !posix_memalign(&block, 64, size));
    return block;
}

/* A line of 100 offsets from the program's data. It keeps or frees each block. */
static void show(int frees)
{
    static long offsets[100];
    for (int i = 0; i < 100; i++) {
        CHECK(blocks[i] = allocate());
        offsets[i] = (long)((uintptr_t)blocks[i] - (uintptr_t)blocks);
        if (frees)
            free(blocks[i]);
    }
    for (int i = 0; i < 100; i++)
        printf("%ld%c", offsets[i], i < 99 ? ' ' : '\n');
    fflush(stdout);
}

static void places(void)
{
    show(0);
}

static void reuse(void)
{
    show(1);
}

static void finish(pid_t child)
{
    int status;
    CHECK(waitpid(child, &status, 0) == child && !status);
}

/* Two children, and then their parent. */
static void forks(void)
{
    blocks[0] = allocate();
    for (int i = 0; i < 2; i++) {
        pid_t child = i ? _Fork() : fork();
        if (!child) {
            show(0);
            _exit(0);
        }
        finish(child);
    }
    show(0);
}

/* ---- Blocks keep their contents -------------------------------------------------------------- */

static struct cell {
    pthread_mutex_t lock;
    unsigned char *block, fill;
    size_t size;
} cells[512];

static int is_all(const unsigned char *bytes, size_t count, unsigned char value)
{
    return !count || (bytes[0] == value && !memcmp(bytes, bytes + 1, count - 1));
}

static void change(struct cell *cell, unsigned *seed)
{
    const int bits = rand_r(seed) % 32 ? 1 + rand_r(seed) % 12 : 13 + rand_r(seed) % 9;
    const size_t wanted = 1 + (size_t)rand_r(seed) % (1U << bits), align = 16U << rand_r(seed) % 10;
    const int how = rand_r(seed) % 5;
    CHECK(is_all(cell->block, cell->size, cell->fill));
    if (how < 2) {
        CHECK(cell->block = realloc(cell->block, wanted));
        CHECK(is_all(cell->block, wanted < cell->size ? wanted : cell->size, cell->fill));
    } else {
        free(cell->block);
        cell->block = how == 2   ? calloc(wanted, 1)
                      : how == 3 ? memalign(align, wanted)
                                 : malloc(wanted);
        CHECK(cell->block && (uintptr_t)cell->block % (how == 3 ? align : 16) == 0);
        CHECK(how != 2 || is_all(cell->block, wanted, 0));
    }
    CHECK(malloc_usable_size(cell->block) >= wanted);
    memset(cell->block, cell->fill = (unsigned char)rand_r(seed), cell->size = wanted);
}

static void *churn(void *argument)
{
    unsigned seed = (unsigned)(uintptr_t)argument;
    for (size_t i = 0; i < size; i++) {
        struct cell *cell = &cells[rand_r(&seed) % 512];
        pthread_mutex_lock(&cell->lock);
        change(cell, &seed);
        pthread_mutex_unlock(&cell->lock);
    }
    return NULL;
}

/* This makes libc give back the pages that it keeps. */
static void map_a_lot(int signal)
{
    const int saved_errno = errno;
    void *mapped = mmap(NULL, 2 * MIB, PROT_READ, MAP_PRIVATE | MAP_ANON, -1, 0);
    CHECK(signal == SIGALRM && mapped != MAP_FAILED && !munmap(mapped, 2 * MIB));
    errno = saved_errno;
}

/* Threads free each other's blocks, under a timer's signals, and perhaps while the first forks. */
static void threads(void)
{
    pthread_t others[3];
    signal(SIGALRM, map_a_lot);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL);
    for (uintptr_t i = 0; i < 3; i++)
        CHECK(!pthread_create(&others[i], NULL, churn, (void *)i));
    for (unsigned seed = 0; !strcmp(function, "fork") && seed < 8; seed++) {
        pid_t child = fork();
        struct cell own = {0};
        for (int i = 0; !child && i < 500; i++)
            change(&own, &seed);
        if (!child)
            _exit(0);
        finish(child);
    }
    churn((void *)3);
    for (int i = 0; i < 3; i++)
        CHECK(!pthread_join(others[i], NULL));
}

/* ---- Limits ---------------------------------------------------------------------------------- */

static int count_mappings(void)
{
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    CHECK(maps);
    for (int byte; (byte = getc(maps)) != EOF;)
        count += byte == '\n';
    fclose(maps);
    return count;
}

/* Prints the MiB that fit, and the largest block that fits once they are freed. */
static void fill(void)
{
    size_t count = 0, largest = 4096;
    while (count < MOST && (blocks[count] = malloc(size)))
        count++;
    CHECK(count < MOST && errno == ENOMEM);
    for (size_t i = 0; i < count; i++)
        free(blocks[i * 1000003 % count]);
    while (!(blocks[0] = malloc(largest * MIB)))
        largest--;
    free(blocks[0]);
    printf("%zu %zu\n", count * size / MIB, largest);
}

/* Prints the MiB to which one block can grow, with a small one in each size class beside it. */
static void grow(void)
{
    for (size_t i = 1, small = 1; small < MIB / 8; small += small / 8 + 1)
        blocks[i++] = malloc(small);
    size_t reached = 0;
    for (char *grown; (grown = realloc(blocks[0], (reached + 1) * MIB)); reached++)
        (blocks[0] = grown)[reached * MIB] = (char)reached;
    for (size_t i = 0; i < reached; i++)
        CHECK(blocks[0][i * MIB] == (char)i);
    printf("%zu\n", reached);
}

/* Prints the mappings that 8,000 blocks need after many have come and gone. */
static void mappings(void)
{
    unsigned seed = 1;
    for (int i = 0; i < 40000; i++) {
        const int at = i < 8000 ? i : rand_r(&seed) % 8000;
        free(blocks[at]);
        CHECK(blocks[at] = malloc(size));
    }
    printf("%d\n", count_mappings());
}

/* The program takes every other MiB of the addresses that malloc would like. */
static void obstacles(void)
{
    blocks[0] = malloc(1);
    char *first = (char *)((uintptr_t)sbrk(0) & -(uintptr_t)PAGE);
    static char *taken[300];
    for (size_t i = 0; i < 300; i++) {
        taken[i] = mmap(first + 2 * i * MIB, MIB, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANON, -1, 0);
        CHECK(taken[i] != MAP_FAILED);
        taken[i][0] = taken[i][MIB - 1] = 1;
    }
    show(0);
    for (int i = 0; i < 100; i++)
        memset(blocks[i], 2, size);
    for (int i = 0; i < 300; i++)
        CHECK(taken[i][0] == 1 && taken[i][MIB - 1] == 1);
}

static void impossible(void)
{
    static volatile size_t sizes[] = {SIZE_MAX, SIZE_MAX / 2, SIZE_MAX / 2 - 8192, 1UL << 47};
    blocks[0] = strcpy(malloc(MIB), "kept");
    for (int i = 0; i < 4; i++) {
        CHECK(!(errno = 0) && !(blocks[1] = malloc(sizes[i])) && errno == ENOMEM);
        CHECK(!(errno = 0) && !(blocks[1] = realloc(blocks[0], sizes[i])) && errno == ENOMEM);
    }
    CHECK(!strcmp(blocks[0], "kept") && (blocks[1] = malloc(0)) && blocks[1] != malloc(0));
}

/* ---- Misuse, which must end the program ------------------------------------------------------ */

static void misuse(void)
{
    blocks[1] = malloc(size);
    blocks[0] = memset(malloc(size), 1, size);
    if (!strcmp(function, "overflow"))
        blocks[0][size] = 1;
    if (!strcmp(function, "underflow"))
        blocks[0][-2] ^= 0x40, blocks[0][-1] ^= 0x40;
    if (!strcmp(function, "inside"))
        blocks[0] += 16;
    free(blocks[0]);
    if (!strcmp(function, "twice"))
        free(blocks[0]);
    if (!strcmp(function, "stale"))
        blocks[0] = realloc(blocks[0], size);
}

int main(int argc, char **argv)
{
#define ROLE(name) {#name, name}
    static const struct {
        const char *name;
        void (*run)(void);
    } roles[] = {ROLE(places), ROLE(reuse),    ROLE(forks),     ROLE(threads),    ROLE(fill),
                 ROLE(grow),   ROLE(mappings), ROLE(obstacles), ROLE(impossible), ROLE(misuse)};
    size = argc > 2 ? strtoul(argv[2], NULL, 0) : 0;
    function = argc > 3 ? argv[3] : function;
    for (size_t i = 0; i < sizeof roles / sizeof *roles; i++)
        if (!strcmp(argv[1], roles[i].name))
            return roles[i].run(), 0;
    return 2;
}
