/* vault_probe COUNT: prints the CPU time of one guarded 8-byte load or store of each kind, in ns. */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

enum { PAGE = 4096, WORDS = PAGE / 8 };

#ifdef PROTECTION_KEY
static unsigned opened, closed;

/* The least that a key can cost: no call, and no read of the old rights. */
static inline void set_rights(unsigned rights)
{
    __asm__ volatile("wrpkru" : : "a"(rights), "c"(0), "d"(0) : "memory");
}

static uint64_t *allocate(void)
{
    void *page = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const int key = pkey_alloc(0, 0);
    if (key < 0 || pkey_mprotect(page, PAGE, PROT_READ | PROT_WRITE, key))
        return NULL;
    __asm__ volatile("rdpkru" : "=a"(opened) : "c"(0) : "rdx");
    closed = opened | 1u << 2 * key;
    return page;
}

static inline uint64_t load(const uint64_t *at)
{
    set_rights(opened);
    const uint64_t word = *at;
    set_rights(closed);
    return word;
}

static inline void store(uint64_t *at, uint64_t word)
{
    set_rights(opened);
    *at = word;
    set_rights(closed);
}
#elif defined VAULT
#include <occlum.h>
#define allocate() sa_alloc(PAGE, 0, NULL)
#define load sa_load64
#define store sa_store64
#else
#define allocate() calloc(1, PAGE)
#define load(at) (*(volatile uint64_t *)(at))
#define store(at, word) (*(volatile uint64_t *)(at) = (word))
#endif

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

int main(int argc, char **argv)
{
    const uint64_t count = strtoull(argv[argc - 1], NULL, 10);
    uint64_t *words = allocate(), sum = 0, at = 0;
    if (!words) {
        perror("no guarded memory");
        return 1;
    }
    double times[4] = {now()};
    for (uint64_t i = 0; i < count; i++)
        store(words + i % WORDS, (i + 1) % WORDS);
    times[1] = now();
    for (uint64_t i = 0; i < count; i++)
        sum += load(words + i % WORDS);
    times[2] = now();
    for (uint64_t i = 0; i < count; i++)
        at = load(words + at);
    times[3] = now();
    for (int i = 0; i < 3; i++)
        printf("%f\n", (times[i + 1] - times[i]) / (double)count);
    return at != count % WORDS || !sum;
}
