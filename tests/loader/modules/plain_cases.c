/* What load_module and unload_module do for a program that means no harm, and what they refuse. */
#include "modules.h"

#include <sys/shm.h>

static struct loaded last;

int open_module(const char *name)
{
    char path[64];
    sprintf(path, name[0] == '/' ? "%s" : "/bin/%s", name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    CHECK(fd >= 0);
    return fd;
}

uintptr_t load_from(int fd)
{
    struct loaded loaded;
    if (syscall(SYS_load_module, fd, &loaded))
        failed(__FILE__, __LINE__, loaded.why);
    last = loaded;
    return loaded.start;
}

uintptr_t load(const char *name)
{
    int fd = open_module(name);
    uintptr_t start = load_from(fd);
    close(fd);
    return start;
}

void unload(uintptr_t start)
{
    CHECK(!syscall(SYS_unload_module, start));
}

static void *map_at(uintptr_t address, size_t size, int flags)
{
    return mmap((void *)address, size, RW, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
}

uintptr_t load_fenced(void)
{
    uintptr_t start = load("good");
    map_at(start - 2 * PAGE, PAGE, MAP_FIXED_NOREPLACE);
    map_at(last.end, PAGE, MAP_FIXED_NOREPLACE);
    return start;
}

static int readable(uintptr_t address)
{
    int ends[2];
    CHECK(!pipe(ends));
    int result = write(ends[1], (void *)address, 1) == 1;
    close(ends[0]), close(ends[1]);
    return result;
}

static void try_to_load(const char *name)
{
    int fd = open_module(name);
    errno = 0;
    if (!syscall(SYS_load_module, fd, &last))
        unload(last.start);
    dprintf(1, "%d %s\n", errno, last.why);
    close(fd);
}

ROLE(try) { try_to_load(argument); }

ROLE(try_twice)
{
    try_to_load(argument);
    CHECK(read(0, &(char){0}, 1) == 1);
    try_to_load(argument);
}

CASE(a_module_is_placed_by_one_bias_between_guards)
{
    uintptr_t start = load("good");
    CHECK(last.header_count == 3 && !last.why[0]);
    const Elf64_Phdr *code = &last.headers[0], *data = &last.headers[1];
    CHECK(start == last.bias + code->p_vaddr && last.end == last.bias + data->p_vaddr + data->p_memsz);
    CHECK(!readable(start - 1) && readable(start) && !readable(start + PAGE));
    CHECK(((unsigned char *)start)[PAGE - 1] == 0xcc);
    *(int *)(last.bias + data->p_vaddr) = 41;
    CHECK(CALL(start, COUNT, 0, 0) == 41 && CALL(start, COUNT, 0, 0) == 42);
    CHECK(GATE_FROM(start, CALL_GATE, SYS_getpid) == getpid());
    unload(start);
    CHECK(!readable(start) && !readable(last.end - 1));
    CHECK(CALL(load("good"), COUNT, 0, 0) == 0);
}

CASE(bad_arguments_are_refused)
{
    int fd = open_module("good"), ends[2];
    CHECK(!pipe(ends));
    FAILS(syscall(SYS_load_module, 99, &last), EBADF);
    CHECK(last.why[0]);
    CHECK(syscall(SYS_load_module, ends[0], &last) && last.why[0]);
    CHECK(syscall(SYS_load_module, open("/bin", O_RDONLY), &last) && last.why[0]);
    FAILS(syscall(SYS_load_module, open("/tmp/new", O_WRONLY | O_CREAT, 0700), &last), ETXTBSY);
    FAILS(syscall(SYS_load_module, fd, "constant"), EFAULT);
    uintptr_t start = load_from(fd);
    FAILS(syscall(SYS_load_module, fd, start), EFAULT);
    uintptr_t others[] = {0, start + 1, start - PAGE, start + (1UL << 32), last.end - PAGE,
                          (uintptr_t)__occlum_code_start, (uintptr_t)GATE};
    for (size_t i = 0; i < sizeof others / sizeof *others; i++)
        FAILS(syscall(SYS_unload_module, others[i]), EINVAL);
    unload(start);
    FAILS(syscall(SYS_unload_module, start), EINVAL);
}

static int copy_of(const char *name, int to)
{
    static char bytes[1 << 18];
    ssize_t size = read(open_module(name), bytes, sizeof bytes);
    CHECK(size > 0 && write(to, bytes, size) == size);
    return to;
}

ROLE(from_a_new_file)
{
    int fd = copy_of("good", argument ? open(argument, O_RDWR | O_CREAT, 0600) : memfd_create("m", 0));
    uintptr_t start = load_from(fd);
    CHECK(pwrite(fd, "\xf4\xf4\xf4\xf4", 4, PAGE + 0x108) == 4);
    FAILS(syscall(SYS_load_module, fd, &last), EACCES);
    CHECK(strstr(last.why, "changed after signing") && !ftruncate(fd, 0) && !close(fd));
    CHECK(CALL(start, COUNT, 0, 0) == 0);
}

CASE(no_call_changes_the_code_or_its_guards)
{
    static char before[PAGE];
    const int segment = shmget(IPC_PRIVATE, PAGE, 0600), fd = open_module("good");
    char *code = (char *)load("good"), *spare = map(PAGE);
    memcpy(before, code, PAGE);
    for (char *at = code - PAGE; at <= code + PAGE; at += PAGE) {
        FAILS(mprotect(at, PAGE, RW), ENOMEM);
        FAILS(munmap(at, PAGE), EPERM);
        FAILS(munmap(at - 4 * PAGE, 8 * PAGE), EPERM);
        FAILS(map_at((uintptr_t)at, PAGE, MAP_FIXED), EPERM);
        FAILS(map_at((uintptr_t)at, PAGE, MAP_FIXED_NOREPLACE), EEXIST);
        CHECK(map_at((uintptr_t)at, PAGE, 0) != at);
        FAILS(mmap(at, PAGE, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, 0), EPERM);
        FAILS(shmat(segment, at, SHM_REMAP), EPERM);
        FAILS(mremap(at, PAGE, 2 * PAGE, MREMAP_MAYMOVE), EFAULT);
        FAILS(mremap(spare, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, at), EINVAL);
        FAILS(madvise(at, PAGE, MADV_DONTNEED), ENOMEM);
        FAILS(mlock(at, PAGE), ENOMEM);
        FAILS(read(fd, at, 8), EFAULT);
        FAILS(syscall(SYS_uname, at), EFAULT);
    }
    CHECK(!memcmp(before, code, PAGE) && CALL((uintptr_t)code, COUNT, 0, 0) == 0);
    char *data = (char *)last.end - PAGE;
    CHECK(read(fd, data, 8) == 8 && !madvise(data, PAGE, MADV_DONTNEED));
    FAILS(mprotect(data, PAGE, PROT_READ | PROT_EXEC), EACCES);
    CHECK(!mprotect(data, PAGE, PROT_READ) && !munmap(data, PAGE));
    unload((uintptr_t)code);
    CHECK(map_at((uintptr_t)code - PAGE, 3 * PAGE, MAP_FIXED_NOREPLACE) == code - PAGE);
}

ROLE(places)
{
    for (int i = 0; i < 200; i++) {
        uintptr_t start = load("small");
        dprintf(1, "%lu\n", start);
        unload(start);
    }
}

/* With --memory=256M. */
ROLE(many)
{
    static uintptr_t starts[1024];
    const size_t most = 220 << 20;
    int fd = open_module("small");
    for (int i = 0; i < 1024; i++)
        starts[i] = load_from(fd);
    FAILS(syscall(SYS_load_module, fd, &last), ENOMEM);
    CHECK(strstr(last.why, "1024 modules"));
    char *large = map(most);
    CHECK(large != MAP_FAILED && !munmap(large, most));
    long end = syscall(SYS_brk, 0);
    CHECK(syscall(SYS_brk, end + most) == end + (long)most);
    unload(starts[500]);
    load_from(fd);
}

/* Loads /work/0, /work/1 and so on, until that fails. */
ROLE(many_files)
{
    char path[32];
    uintptr_t first = load("small");
    int fd, count = 0;
    do
        sprintf(path, "/work/%d", count++), fd = open_module(path);
    while (!syscall(SYS_load_module, fd, &last) && !close(fd));
    CHECK(errno == ENFILE && count > 10);
    unload(first);
    load_from(fd);
}

static size_t room(void)
{
    size_t size = 0;
    for (size_t step = 1UL << 30; step >= PAGE; step /= 2) {
        char *at = map(size + step);
        if (at != MAP_FAILED)
            CHECK(!munmap(at, size += step));
    }
    return size;
}

/* A page of code, two of data, and the page of its first contents. */
CASE(a_module_counts_towards_the_memory_limit)
{
    int fd = open_module("small");
    const size_t before = room();
    uintptr_t start = load_from(fd);
    CHECK(room() == before - 4 * PAGE);
    unload(start);
    for (size_t left = 0; left < 4; left++) {
        char *filler = map(before - left * PAGE);
        FAILS(syscall(SYS_load_module, fd, &last), ENOMEM);
        CHECK(strstr(last.why, "limits on memory") && !munmap(filler, before - left * PAGE));
        CHECK(room() == before);
    }
    CHECK(map(before - 4 * PAGE) != MAP_FAILED);
    load_from(fd);
}

/* The host gives huge pages to a file that starts often, and a module would keep those. */
CASE(what_a_module_costs_is_what_the_host_keeps)
{
    const size_t before = room();
    for (int i = 0; i < 10; i++) {
        uintptr_t start = load("large");
        CHECK(before - room() < 1 << 20);
        unload(start);
    }
    copy_of("large", open("/tmp/often", O_WRONLY | O_CREAT, 0700));
    for (int i = 0; i < 10; i++)
        CHECK(finish(start_as("/tmp/often", "", 0, 0, 1)) == 0);
    load("/tmp/often");
    CHECK(before - room() > 2 << 20);
}

static const char *maps(void)
{
    static char text[8192];
    int fd = open("/proc/self/maps", O_RDONLY);
    text[read(fd, text, sizeof text - 1)] = 0;
    close(fd);
    return text;
}

static int lists(uintptr_t start, uintptr_t end, const char *rights)
{
    char head[64];
    sprintf(head, "%08lx-%08lx %s ", start, end, rights);
    const char *line = strstr(maps(), head);
    return line && !strncmp(strchr(line, '\n') - 10, " /bin/good", 10);
}

CASE(maps_lists_a_module)
{
    uintptr_t start = load("good");
    CHECK(lists(start, start + PAGE, "r-xp") && lists(last.end - 2 * PAGE, last.end, "rw-p"));
    unload(start);
    CHECK(!strstr(maps(), "good"));
}

CASE(exec_leaves_the_modules_behind)
{
    if (argument) {
        CHECK(!strstr(maps(), "good"));
        CHECK(CALL(load("good"), COUNT, 0, 0) == 0);
        return;
    }
    load("good");
    execl("/bin/cases", "cases", "exec_leaves_the_modules_behind", "again", NULL);
    CHECK(0);
}

static uintptr_t lent;
static void load_and_exit(void) { lent = load("good"), _exit(0); }

CASE(what_a_vfork_child_loads_is_its_parents)
{
    pid_t pid = vfork();
    if (!pid)
        load_and_exit();
    CHECK(finish(pid) == 0 && CALL(lent, COUNT, 0, 0) == 0);
}

static int ends[2];
static void *read_one(void *start) { return (void *)GATE_FROM((uintptr_t)start, CALL_GATE, SYS_read, ends[0], (long)&(char){0}, 1); }

CASE(a_change_neither_waits_for_a_blocked_call_nor_ends_it)
{
    CHECK(!pipe(ends));
    pthread_t reader = in_thread(read_one, (void *)load("good"));
    pid_t pid = vfork();
    if (!pid) {
        for (int i = 0; i < 50; i++)
            unload(load("small"));
        _exit(0);
    }
    CHECK(write(ends[1], "!", 1) == 1 && join(reader) == (void *)1 && finish(pid) == 0);
}

static volatile long progress[2], over;
static void *count_up(void *unused) { while (!over) progress[0]++; return unused; }
static void *change(void *unused) { while (!over) unload(load("small")), progress[1]++; return unused; }

CASE(endless_changes_starve_no_thread_and_let_exec_through)
{
    in_thread(count_up, 0), in_thread(change, 0), in_thread(change, 0);
    for (int i = 0; i < 10; i++) {
        for (long a = progress[0], b = progress[1]; a == progress[0] || b == progress[1];)
            usleep(100);
        unload(load("small"));
    }
    execl("/bin/cases", "cases", "try", "small", NULL);
    CHECK(0);
}

ROLE(change_for_ever)
{
    in_thread(change, 0);
    ready();
    change(0);
}

CASE(a_process_can_be_stopped_and_killed_among_its_changes)
{
    int status;
    pid_t pid = start_and_hear("change_for_ever", 0);
    for (int i = 0; i < 20; i++) {
        CHECK(!kill(pid, SIGSTOP) && waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status));
        CHECK(!kill(pid, SIGCONT) && !usleep(200));
    }
    CHECK(!kill(pid, SIGKILL) && finish(pid) == -SIGKILL);
}

static pid_t child;
static void fork_now(void) { child = fork(); }

FORK_CASE(a_fork_has_its_own_copy_of_each_module)
{
    uintptr_t start = load("good"), other = load("small");
    CALL(start, COUNT, 0, 0);
    CALL(start, CALL_BACK, fork_now, 0);
    CHECK(CALL(start, COUNT, 0, 0) == 1 && readable(other));
    if (!child) {
        FAILS(munmap((void *)start, PAGE), EPERM);
        IN_CHILD(CHECK(CALL(start, COUNT, 0, 0) == 2));
        unload(start);
        _exit(readable(start));
    }
    CHECK(finish(child) == 0 && CALL(start, COUNT, 0, 0) == 2);
}

/* The window of a child that has ended is kept for the next, with each range that both have. */
FORK_CASE(no_fork_finds_the_code_of_an_earlier_one)
{
    uintptr_t start = load_fenced();
    for (int i = 0; i < 10; i++) {
        IN_CHILD(CHECK(CALL(start, COUNT, 0, 0) == 0));
        unload(start);
        char *data = map_at(last.end - 2 * PAGE, 2 * PAGE, MAP_FIXED_NOREPLACE);
        usleep(2000);
        IN_CHILD(CHECK(!readable(start)));
        CHECK(!munmap(data, 2 * PAGE));
        IN_CHILD(CHECK(load("sled") == start));
        CHECK(load("good") == start);
    }
}

ROLE(crash) { CALL(load("good"), CRASH, 0, 0); }
ROLE(write_code) { *(volatile char *)load("good") = 0; }

/* Waits for the test to look at the host, after a few rounds and after many. */
ROLE(churn)
{
    for (int rounds = 100, step = 0; step < 2; step++, rounds = atoi(argument)) {
        for (int i = 0; i < rounds; i++) {
            uintptr_t start = load("good");
            CHECK(CALL(start, COUNT, 0, 0) == 0);
            unload(start);
            FAILS(syscall(SYS_unload_module, start), EINVAL);
        }
        dprintf(1, "%zu\n", room());
        CHECK(read(0, &(char){0}, 1) == 1);
    }
}
