/* malloc keeps freed pages, which must cost a program nothing that it could do without them. */
#include "cases.h"

enum { BLOCK = 140000, MIB = 1 << 20 };
static char *volatile blocks[4096];

static int is_mapped(uintptr_t address)
{
    return !madvise((void *)(address & -(uintptr_t)PAGE), PAGE, MADV_NORMAL);
}

/* Until malloc fails. Returns how many blocks there are. */
static int fill(size_t size)
{
    int count = 0;
    while (count < 4096 && (blocks[count] = malloc(size)))
        *blocks[count++] = 1;
    return count;
}

static void fill_and_free_most(void)
{
    for (int i = 0, count = fill(BLOCK); i < count; i++)
        if (i % 12)
            free(blocks[i]);
}

static size_t map_all(size_t size)
{
    size_t total = 0;
    while (mmap(0, size, RW, MAP_PRIVATE | MAP_ANON, -1, 0) != MAP_FAILED)
        total += size;
    return total;
}

ROLE(heap_reuse)
{
    uintptr_t first = (uintptr_t)(blocks[0] = memset(malloc(MIB), 1, MIB));
    free(blocks[0]);
    CHECK(is_mapped(first + MIB / 2));
    blocks[0] = calloc(MIB, 1);
    CHECK((uintptr_t)blocks[0] / PAGE == first / PAGE && !memchr(blocks[0], 1, MIB));
    int count = fill(MIB), kept = 0;
    for (int i = 0; i < count; i++)
        free(blocks[i]);
    for (int i = 0; i < count; i++)
        kept += is_mapped((uintptr_t)blocks[i] + MIB / 2);
    CHECK(count > 24 && kept == 8);
}

ROLE(heap_guard_page)
{
    for (int i = 0; i < 3; i++) {
        blocks[0] = memset(aligned_alloc(PAGE, MIB), 1, MIB);
        CHECK(!mprotect(blocks[0], PAGE, PROT_NONE));
        free(blocks[0]);
    }
}

ROLE(heap_file_in_a_block)
{
    int file = open("/work/mapped", O_RDWR | O_CREAT, 0600);
    char kept = 0;
    CHECK(write(file, "x", 1) == 1);
    blocks[0] = aligned_alloc(PAGE, MIB);
    CHECK(mmap(blocks[0], PAGE, RW, MAP_SHARED | MAP_FIXED, file, 0) == blocks[0]);
    free(blocks[0]);
    blocks[0] = aligned_alloc(PAGE, MIB);
    CHECK(pread(file, &kept, 1, 0) == 1 && kept == 'x');
}

ROLE(heap_mapping_where_a_block_was)
{
    char *place = (char *)(((uintptr_t)(blocks[0] = malloc(MIB)) + MIB / 2) & -(uintptr_t)PAGE);
    free(blocks[0]);
    CHECK(mmap(place, PAGE, RW, MAP_PRIVATE | MAP_ANON | MAP_FIXED, -1, 0) == place);
    *place = 1;
    blocks[0] = calloc(MIB, 1);
    CHECK(*(volatile char *)place == 1);
}

ROLE(heap_then_mmap)
{
    fill_and_free_most();
    CHECK(map_all(PAGE) > 26 * MIB);
}

ROLE(heap_then_larger_blocks)
{
    fill_and_free_most();
    CHECK(fill(MIB) >= 16);
}

ROLE(heap_then_growth_in_place)
{
    blocks[0] = malloc(4 * MIB);
    blocks[1] = malloc(20 * MIB);
    map_all(PAGE);
    free(blocks[0]);
    errno = 0;
    CHECK((blocks[1] = realloc(blocks[1], 23 * MIB)) && !errno);
}

ROLE(heap_stays_in_one_piece)
{
    for (int count = fill(MIB); count--;)
        free(blocks[count]);
    CHECK((blocks[0] = malloc(BLOCK)) && (blocks[1] = malloc(28 * MIB)));
}

ROLE(heap_leaves_no_hole)
{
    free(blocks[0] = malloc(7 * MIB));
    CHECK((blocks[0] = malloc(10 * MIB)) && (blocks[1] = malloc(18 * MIB)));
}

ROLE(heap_is_trimmed_before_a_spawn)
{
    uintptr_t freed = (uintptr_t)(blocks[0] = malloc(7 * MIB));
    free(blocks[0]);
    CHECK(is_mapped(freed + MIB) && run("allocate", "1") == 0 && !is_mapped(freed + MIB));
}

static volatile sig_atomic_t handled;

static void map_too_much(int signal)
{
    int saved_errno = errno;
    void *mapped = mmap(0, 1 << 30, RW, MAP_PRIVATE | MAP_ANON, -1, 0);
    handled += signal == SIGALRM && mapped == MAP_FAILED;
    errno = saved_errno;
}

ROLE(heap_under_a_handler_that_maps)
{
    signal(SIGALRM, map_too_much);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    while (handled < 300) {
        for (int i = 0; i < 40; i++)
            CHECK(!(blocks[i] = calloc(BLOCK, 1))[BLOCK / 2]++);
        for (int i = 0; i < 40; i++)
            free(blocks[i * 7 % 40]);
    }
}
