/* The size and the growth of an address space, and what a program is told about it. */
#include "cases.h"

#include <sys/sysinfo.h>
#include <sys/times.h>
#include <sys/utsname.h>

#define MIB (1ul << 20)

static rlim_t soft_limit(int resource)
{
    struct rlimit limit;
    CHECK(!getrlimit(resource, &limit));
    return limit.rlim_cur;
}

static void check_stack_bounds(void)
{
    pthread_attr_t attributes;
    char *low;
    size_t size;
    CHECK(!pthread_getattr_np(pthread_self(), &attributes));
    CHECK(!pthread_attr_getstack(&attributes, (void **)&low, &size));
    CHECK(size <= soft_limit(RLIMIT_STACK) && (size_t)((char *)&size - low) < size);
    CHECK(ON_LINUX || size + 2 * PAGE >= soft_limit(RLIMIT_STACK)); /* Linux's grows on demand */
    for (size_t at = 0; at < size; at += PAGE)
        (void)((volatile char *)low)[at];
}

ROLE(stack_bounds) { check_stack_bounds(); }

CASE(the_main_thread_knows_its_stack)
{
    check_stack_bounds();
    CHECK(!setrlimit(RLIMIT_STACK, &(struct rlimit){MIB, MIB}) && !run("stack_bounds", NULL));
}

/* Each call fills the structure twice, over different bytes: what differs was left unwritten. */
#define FILLS(type, size, call)                                                                    \
    do {                                                                                           \
        type zeros = {0}, ones, *out = &zeros;                                                     \
        memset(&ones, 0xff, sizeof ones);                                                          \
        CHECK((call) != -1 && (out = &ones, (call) != -1));                                        \
        for (size_t i = 0; i < (size) / 4; i++)                                                    \
            CHECK(((int *)&zeros)[i] || ((int *)&ones)[i] != -1);                                  \
    } while (0)

CASE(calls_that_describe_the_system_leave_no_garbage)
{
    FILLS(struct sysinfo, 112, sysinfo(out)); /* the kernel's sizes, to which musl adds room */
    FILLS(struct rusage, 144, getrusage(RUSAGE_SELF, out));
    FILLS(struct tms, sizeof *out, times(out));
    FILLS(struct utsname, sizeof *out, uname(out));
    FILLS(struct itimerval, sizeof *out, getitimer(ITIMER_REAL, out));
    FILLS(struct rlimit, sizeof *out, getrlimit(RLIMIT_NOFILE, out));
    FILLS(stack_t, sizeof *out, sigaltstack(NULL, out));

    struct sysinfo info;
    CHECK(!sysinfo(&info) && info.freeram && info.freeram <= info.totalram && info.procs);
    CHECK(sysconf(_SC_PHYS_PAGES) == (long)(info.totalram * info.mem_unit / PAGE));
}

/* A large mapping moves as pages when it is in one piece, and is copied when it has grown in place. */
CASE(a_large_mapping_keeps_its_contents_through_many_moves)
{
    size_t size = 64 * PAGE, filled = 0;
    char *block = map(size);
    for (int step = 0; step < 12; step++) {
        for (; filled < size; filled += PAGE)
            CHECK(!block[filled]), block[filled] = 1 + filled / PAGE % 251;
        if (step % 3)
            mmap(block + size, PAGE, PROT_NONE, MAP_FIXED_NOREPLACE | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK((block = mremap(block, size, size + 40 * PAGE, MREMAP_MAYMOVE)) != MAP_FAILED);
        for (size_t at = 0; at < size; at += PAGE)
            CHECK(block[at] == (char)(1 + at / PAGE % 251));
        size += 40 * PAGE;
    }
}

SANDBOX_CASE(initialised_data_grows_into_zeros, "Linux would show more of the program's file")
{
    static _Alignas(PAGE) char data[64 * PAGE] = {[0 ... 64 * PAGE - 1] = 0x55};
    char *block = mremap(data, 32 * PAGE, 256 * PAGE, MREMAP_MAYMOVE);
    CHECK(block != MAP_FAILED && block[32 * PAGE - 1] == 0x55);
    CHECK(!block[32 * PAGE] && !block[256 * PAGE - 1]);
}

/* 520 and 530 MiB under the default limit. */
CASE(a_block_of_over_half_the_limit_can_grow)
{
    size_t unit = soft_limit(RLIMIT_AS) < 1024 * MIB ? soft_limit(RLIMIT_AS) / 1024 : MIB;
    char *volatile block = malloc(520 * unit);
    CHECK(block);
    block[0] = 1, block[520 * unit - 1] = 2;
    CHECK((block = realloc(block, 530 * unit)) && block[0] == 1 && block[520 * unit - 1] == 2);
}

/* With a fence in every other large gap, it can only slide over itself. */
CASE(a_mapping_grows_when_no_other_place_is_large_enough)
{
    enum { SIZE = 2500 * PAGE, BELOW = 1000 * PAGE, GROWN = 3000 * PAGE };
    int *area = (int *)map(BELOW + SIZE), *old = area + BELOW / sizeof *area;
    for (char *gap; !ON_LINUX && (gap = map(GROWN)) != MAP_FAILED;)
        CHECK(!munmap(gap + PAGE, GROWN - 2 * PAGE));
    CHECK(!munmap(area, BELOW));
    for (size_t i = 0; i < SIZE / sizeof *area; i++)
        old[i] = i + 1;
    int *grown = mremap(old, SIZE, GROWN, MREMAP_MAYMOVE);
    CHECK(grown != MAP_FAILED && (ON_LINUX || (grown >= area && grown < old)));
    for (size_t i = 0; i < GROWN / sizeof *area; i++)
        CHECK(grown[i] == (i < SIZE / sizeof *area ? (int)i + 1 : 0));
}

static int file_of_four_pages(void)
{
    int fd = open("/work/f", O_RDWR | O_CREAT | O_TRUNC, 0644);
    for (int i = 0; i < 4; i++)
        CHECK(pwrite(fd, "abcd" + i, 1, i * PAGE) == 1);
    return fd;
}

/* A page of the file from its second on, with either a free page or a fence above it. */
static char *map_second_page(int fd, int protection, int flags, int fenced)
{
    char *area = map(2 * PAGE);
    CHECK(fenced || !munmap(area + PAGE, PAGE));
    return mmap(area, PAGE, protection, flags | MAP_FIXED, fd, PAGE);
}

CASE(a_mapping_of_a_file_grows_with_more_of_the_file)
{
    for (int way = 0; way < 4; way++) {
        int fd = file_of_four_pages(), shared = way & 1, fenced = way & 2;
        char *old = map_second_page(fd, RW, shared ? MAP_SHARED : MAP_PRIVATE, fenced), byte;
        old[1] = 'x';
        if (fenced)
            FAILS(mremap(old, PAGE, 2 * PAGE, 0), ENOMEM);
        char *grown = mremap(old, PAGE, 2 * PAGE, MREMAP_MAYMOVE);
        CHECK(grown != MAP_FAILED && (grown != old) == !!fenced);
        CHECK(!strcmp(grown, "bx") && grown[PAGE] == 'c');
        grown[PAGE] = 'y';
        CHECK(pread(fd, &byte, 1, 2 * PAGE) == 1 && byte == (shared ? 'y' : 'c'));
        if (fenced)
            FAILS(mprotect(old, PAGE, RW), ENOMEM);
        CHECK(!close(fd) && mremap(grown, 2 * PAGE, PAGE, 0) == grown && grown[1] == 'x');
    }
}

CASE(a_mapping_keeps_its_protection_as_it_grows)
{
    close(file_of_four_pages());
    int zero = open("/dev/zero", O_RDONLY);
    char *file = map_second_page(open("/work/f", O_RDONLY), PROT_READ, MAP_SHARED, 1);
    file = mremap(file, PAGE, 3 * PAGE, MREMAP_MAYMOVE);
    CHECK(file != MAP_FAILED && file[2 * PAGE] == 'd');
    FAILS(read(zero, file + PAGE, 1), EFAULT);
    FAILS(mprotect(file, 3 * PAGE, RW), EACCES);

    char *memory = strcpy(map(2 * PAGE), "kept");
    CHECK(!mprotect(memory, PAGE, PROT_READ));
    memory = mremap(memory, PAGE, 3 * PAGE, MREMAP_MAYMOVE);
    CHECK(memory != MAP_FAILED && !strcmp(memory, "kept") && !memory[2 * PAGE]);
    FAILS(read(zero, memory + PAGE, 1), EFAULT);
}

CASE(mremap_needs_one_mapping)
{
    char *area = map(4 * PAGE);
    CHECK(!mprotect(area + PAGE, PAGE, PROT_READ) && !munmap(area + 3 * PAGE, PAGE));
    FAILS(mremap(area, 3 * PAGE, 9 * PAGE, MREMAP_MAYMOVE), EFAULT);
    FAILS(mremap(area + 3 * PAGE, PAGE, 2 * PAGE, MREMAP_MAYMOVE), EFAULT);
}

/* ---- Roles for test_limits.py ---------------------------------------------------------------- */

/* Gives away 240 MiB of its stack, and prints how many MiB it can then map. */
ROLE(map_after_giving_up_stack)
{
    const size_t size = 240 * MIB;
    char *low = (char *)((uintptr_t)&argument & -PAGE) - MIB - size;
    const int fixed = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (!strcmp(argument, "protect"))
        CHECK(!mprotect(low, size, PROT_READ));
    if (!strcmp(argument, "shrink"))
        CHECK(mremap(low, size, PAGE, 0) == low);
    if (!strcmp(argument, "move"))
        FAILS(mremap(low, size, size + PAGE, MREMAP_MAYMOVE), ENOMEM);
    if (!strcmp(argument, "replace"))
        FAILS(mmap(low, size, RW, fixed, -1, 0), ENOMEM);
    CHECK(!strcmp(argument, "keep") || !munmap(low, size));
    int count = 0;
    while (map(MIB) != MAP_FAILED)
        count++;
    dprintf(1, "%d", count);
}

/* Prints the total and the free memory in MiB, before and after it maps 8. */
ROLE(print_memory)
{
    struct sysinfo info;
    for (int i = 0; i < 2; i++, map(8 * MIB)) {
        CHECK(!sysinfo(&info));
        dprintf(1, "%lu %lu ", info.totalram / MIB, info.freeram / MIB);
    }
}

/* For --memory=17M. Exits with 1 if mremap fails, and with 7 if an old byte shows in the new part. */
ROLE(slide_down)
{
    char *block = map(8 * MIB);
    block[0] = 7;
    mmap(block - 12 * MIB, PAGE, PROT_READ, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *grown = mremap(block, 8 * MIB, 16 * MIB, MREMAP_MAYMOVE);
    if (grown == MAP_FAILED)
        exit(1);
    CHECK(grown + 8 * MIB <= block && block < grown + 16 * MIB && grown[0] == 7);
    exit(block[0]);
}
