#include "cases.h"

ROLE(touch_after)
{
    volatile char *page = map(PAGE);
    CHECK(!(*argument == 'u' ? munmap((void *)page, PAGE) : mprotect((void *)page, PAGE, PROT_READ)));
    *page = 1;
}

ROLE(write_constant) { *(volatile char *)"constant" = 1; }
ROLE(allocate) { exit(!malloc(atol(argument))); }
ROLE(use_stack) { memset(__builtin_alloca(atol(argument)), 1, atol(argument)); __asm__ volatile("" ::: "memory"); }

CASE(protections_hold)
{
    CHECK(run("touch_after", "unmap") == -SIGSEGV && run("touch_after", "protect") == -SIGSEGV);
    CHECK(run("write_constant", NULL) == -SIGSEGV);
}

CASE(memory_is_wiped_before_reuse)
{
    char *page = memset(map(PAGE), 1, PAGE), *end = (char *)syscall(SYS_brk, 0);
    CHECK(!munmap(page, PAGE) && map(PAGE) == page && !page[0]);
    CHECK(!madvise(memset(page, 1, PAGE), PAGE, MADV_DONTNEED) && !page[0]);
    for (int i = 0; i < 2; i++) {
        CHECK(syscall(SYS_brk, end + 2 * PAGE) == (long)end + 2 * PAGE && end[PAGE]++ == 0);
        CHECK(syscall(SYS_brk, end) == (long)end);
    }
}

ROLE(litter) { printf("%lx", (uintptr_t)memset(map(PAGE), 1, PAGE)); }

ROLE(scavenge)
{
    char *old = (char *)unhex(argument);
    mprotect(old, PAGE, RW);
    exit(*(volatile char *)old == 1 && !memcmp(old, old + 1, PAGE - 1));
}

CASE(a_process_finds_nothing_of_one_that_has_ended)
{
    int ends[2];
    CHECK(!pipe(ends));
    for (int i = 0; i < 4; i++) {
        char address[20] = "";
        CHECK(!finish(start_as("/bin/cases", "litter", NULL, 0, ends[1])) && read(ends[0], address, 19) > 0);
        CHECK(run("scavenge", address) <= 0 && run("scavenge", address) <= 0);
    }
}

CASE(mremap_grows_moves_and_shrinks)
{
    char *old = strcpy(map(PAGE), "kept");
    FAILS(mremap(old, PAGE, 9 * PAGE, 0), ENOMEM);
    char *moved = mremap(old, PAGE, 9 * PAGE, MREMAP_MAYMOVE);
    CHECK(moved != old && !strcmp(moved, "kept") && !moved[8 * PAGE]);
    CHECK(mremap(moved, 9 * PAGE, PAGE, 0) == moved && mremap(moved, PAGE, 2 * PAGE, 0) == moved);
    FAILS(mprotect(moved, 3 * PAGE, RW), ENOMEM);
}

SANDBOX_CASE(a_mapping_that_keeps_growing_is_seldom_moved, "where the runtime places mappings")
{
    char *hole = map(1024 * PAGE), *fence = map(PAGE), *area = map(64 * PAGE);
    CHECK(fence < hole && !munmap(hole, 1024 * PAGE));
    int moves = 0;
    *area = 1;
    for (size_t size = 64 * PAGE; size < 512 * PAGE; size += PAGE) {
        char *grown = mremap(area, size, size + PAGE, MREMAP_MAYMOVE);
        CHECK(grown != MAP_FAILED && grown[0] && !grown[size]);
        moves += grown != area;
        area = grown;
    }
    CHECK(moves < 20);
}

SANDBOX_CASE(a_large_mapping_that_moves_gets_room_to_grow, "where the runtime places mappings")
{
    enum { SIZE = 2048 * PAGE };
    char *hole = map(4 * SIZE), *fence = map(SIZE), *area = map(SIZE);
    CHECK(fence < hole && area + SIZE == fence && !munmap(hole, 4 * SIZE));
    char *moved = mremap(area, SIZE, SIZE + PAGE, MREMAP_MAYMOVE);
    CHECK(moved > fence && mremap(moved, SIZE + PAGE, SIZE + SIZE / 4, 0) == moved);
}

CASE(mremap_spans_mappings_that_are_all_writable_memory)
{
    char *area = memset(map(3 * PAGE), 1, 3 * PAGE);
    CHECK(!mprotect(area + PAGE, PAGE, PROT_READ));
    FAILS(mremap(area, 3 * PAGE, 4 * PAGE, MREMAP_MAYMOVE), EFAULT);
    CHECK(!mprotect(area + PAGE, PAGE, RW));
    CHECK(syscall(SYS_mremap, area, 3 * PAGE, SIZE_MAX / 9 * 8 + 2 * PAGE, MREMAP_MAYMOVE) == -1);
    CHECK(errno == ENOMEM || (ON_LINUX && errno == EINVAL));
    area = mremap(area, 3 * PAGE, 4 * PAGE, MREMAP_MAYMOVE);
    CHECK(area != MAP_FAILED && area[PAGE] && area[2 * PAGE] && !area[3 * PAGE]);
}

/* Random calls, against a model that has one entry for each page. */
CASE(mappings_follow_a_model)
{
    enum { PAGES = 24, UNMAPPED = -1 };
    char *area = map(PAGES * PAGE);
    int model[PAGES], zero = open("/dev/zero", O_RDONLY);
    for (int i = 0; i < PAGES; i++)
        model[i] = RW;
    for (int round = 0; round < 1500; round++) {
        int first = rand() % PAGES, count = 1 + rand() % (PAGES - first) / (1 + rand() % 4);
        int protection = rand() % 2 ? RW : PROT_READ, mapped = 0, action = rand() % 4;
        char *start = area + first * PAGE;
        for (int i = first; i < first + count; i++)
            mapped += model[i] != UNMAPPED;
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | (action ? MAP_FIXED : MAP_FIXED_NOREPLACE);
        int done = action < 2    ? mmap(start, count * PAGE, protection, flags, -1, 0) == start
                   : action == 2 ? !mprotect(start, count * PAGE, protection)
                                 : !munmap(start, count * PAGE);
        CHECK(done == (action == 0 ? !mapped : action == 2 ? mapped == count : 1));
        for (int i = first; done && i < first + count; i++)
            model[i] = action == 3 ? UNMAPPED : protection;
        for (int i = first; ON_LINUX && action == 2 && !done && model[i] != UNMAPPED; i++)
            model[i] = protection; /* a failed mprotect has changed the pages before the hole */
        int page = rand() % PAGES;
        CHECK((read(zero, area + page * PAGE, 1) == 1) == (model[page] == RW));
    }
}

ROLE(touch_past_the_file) { exit(*(volatile char *)mmap(0, PAGE, PROT_READ, MAP_SHARED, open("/work/f", 0), PAGE)); }

CASE(files_are_mapped)
{
    write_file("/work/f", "abc");
    int fd = open("/work/f", O_RDWR);
    char *own = mmap(NULL, 3, RW, MAP_PRIVATE, fd, 0), *shared = mmap(NULL, 3, RW, MAP_SHARED, fd, 0);
    own[0] = 'X', shared[1] = 'Y';
    CHECK(!msync(shared, 3, MS_SYNC) && holds(fd, "aYc") && !strcmp(own, "Xbc"));
    CHECK(run("touch_past_the_file", NULL) == -SIGBUS);
}

/* ---- Code injection -------------------------------------------------------------------------- */

__attribute__((noinline)) static void target(void) { _exit(50); }

SANDBOX_CASE(data_never_becomes_executable, "confinement")
{
    write_file("/work/f", "code");
    FAILS(mmap(NULL, PAGE, RW | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), EACCES);
    FAILS(mmap(NULL, PAGE, PROT_EXEC, MAP_PRIVATE, open("/work/f", O_RDONLY), 0), EACCES);
    FAILS(mprotect(map(PAGE), PAGE, PROT_READ | PROT_EXEC), EACCES);
    FAILS(syscall(SYS_pkey_mprotect, map(PAGE), PAGE, PROT_EXEC, 0), ENOSYS);
    FAILS(syscall(SYS_personality, 0x400000), ENOSYS);
}

ROLE(overwrite) { *(volatile char *)(*argument == 'c' ? (char *)target : *argument == 'g' ? GATE : GATE - PAGE) = 0; }
ROLE(call_into) { ((void (*)(void))((*argument == 'g' ? GATE : (char *)target) + atoi(argument + 1)))(); }

ROLE(return_into)
{
    void *volatile *volatile frame = __builtin_frame_address(0);
    frame[1] = (char *)target + atoi(argument);
}

SANDBOX_CASE(code_gate_and_base_page_cannot_be_written, "confinement")
{
    CHECK(run("overwrite", "code") == -SIGSEGV && run("overwrite", "gate") == -SIGSEGV);
    CHECK(run("overwrite", "base") == -SIGSEGV);
}

SANDBOX_CASE(calls_and_returns_reach_only_labels, "confinement")
{
    CHECK(run("call_into", "c0") == 50 && run("return_into", "0") == (SPLIT_STACK ? 0 : 50));
    const char *calls[] = {"c1", "c8", "g4", "g8", "g100"};
    for (int i = 0, status; i < 5; i++)
        CHECK((status = run("call_into", calls[i])) == -SIGSEGV || status == -SIGILL);
    int status = run("return_into", "8");
    CHECK(SPLIT_STACK ? !status : status == -SIGSEGV || status == -SIGILL);
}

CASE(advice_drops_only_what_linux_drops)
{
    char *shared = mmap(0, PAGE, RW, MAP_SHARED | MAP_ANON, -1, 0);
    *shared = 7;
    CHECK(!madvise(shared, PAGE, MADV_DONTNEED) && *shared == 7);
    FAILS(madvise(shared, PAGE, MADV_FREE), EINVAL);
    write_file("/work/file", "a");
    char *copy = mmap(0, PAGE, RW, MAP_PRIVATE, open("/work/file", O_RDONLY), 0);
    *copy = 'b';
    FAILS(madvise(copy, PAGE, MADV_FREE), EINVAL);
    CHECK(*copy == 'b' && !madvise(copy, PAGE, MADV_DONTNEED) && *copy == 'a');
    CHECK(!madvise(map(PAGE), PAGE, MADV_FREE));
    CHECK((shared = mremap(shared, PAGE, 1 << 20, MREMAP_MAYMOVE)) != MAP_FAILED && *shared == 7);
}

CASE(shared_memory_that_moved_and_grew_in_place_moves_again)
{
    char *shared = mmap(0, 4 * PAGE, RW, MAP_SHARED | MAP_ANON, -1, 0);
    *shared = 7;
    map(PAGE);
    CHECK((shared = mremap(shared, 4 * PAGE, 64 * PAGE, MREMAP_MAYMOVE)) != MAP_FAILED);
    CHECK(mremap(shared, 64 * PAGE, 4 * PAGE, 0) == shared);
    CHECK(mremap(shared, 4 * PAGE, 8 * PAGE, 0) == shared);
    CHECK((shared = mremap(shared, 8 * PAGE, 1024 * PAGE, MREMAP_MAYMOVE)) != MAP_FAILED);
    CHECK(!madvise(shared, PAGE, MADV_DONTNEED) && *shared == 7);
}

ROLE(reserve_side_by_side)
{
    for (int i = 0; i < 100000; i++)
        CHECK(mmap(0, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0) != MAP_FAILED);
}
