/* fork: what the child has of its parent, and what it has not. */
#include "cases.h"

#include <semaphore.h>
#include <sys/file.h>
#include <sys/sysinfo.h>
#include <time.h>

static char *map_shared(size_t size)
{
    return mmap(NULL, size, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

static int initialised = 1, zeroed;
static __thread int per_thread = 2;

FORK_CASE(private_memory_is_copied_and_stays_private)
{
    volatile int local = 3;
    char *heap = strdup("heap"), *sparse = map(64 << 20), *end = (char *)syscall(SYS_brk, 0);
    void *volatile before[] = {&initialised, &per_thread, (void *)&local, ready};
    CHECK(syscall(SYS_brk, end + PAGE) == (long)end + PAGE);
    zeroed = *end = 4;
    for (int page = 0; page < 600; page += 3)
        sparse[page * 9 * PAGE] = 1;
    for (int round = 0; round < 4; round++)
        IN_CHILD(CHECK(before[0] == &initialised && before[1] == &per_thread && before[2] == &local);
                 CHECK(before[3] == ready && syscall(SYS_brk, 0) == (long)end + PAGE);
                 CHECK(initialised + per_thread + local + zeroed + *end == 14 && !strcmp(heap, "heap"));
                 for (int page = 0; page < 600; page++) CHECK(sparse[page * 9 * PAGE]++ == !(page % 3));
                 initialised = per_thread = local = zeroed = *end = *heap = 0);
    CHECK(initialised + per_thread + local + zeroed + *end == 14 && !sparse[9 * PAGE]);
}

FORK_CASE(much_written_memory_is_copied_exactly)
{
    enum { WORDS = 5 << 20 };
    uint64_t *area = (uint64_t *)(map(8 * WORDS + PAGE) + PAGE);
    for (long i = 0; i < WORDS; i++)
        if (i / 100000 % 7 != 3)
            area[i] = i;
    IN_CHILD(for (long i = 0; i < WORDS; i++) CHECK(area[i]++ == (i / 100000 % 7 != 3 ? i : 0)));
    CHECK(area[WORDS - 1] == (WORDS / 100000 % 7 != 3 ? WORDS - 1 : 0) && area[1] == 1);
}

static int readable(const char *address)
{
    static int ends[2];
    CHECK(ends[1] || !pipe(ends));
    return write(ends[1], address, 1) == 1 && read(ends[0], &(char){0}, 1) == 1;
}

static int writable(char *address)
{
    static int zero;
    return read(zero = zero ? zero : open("/dev/zero", O_RDONLY), address, 1) == 1;
}

FORK_CASE(protections_and_holes_are_copied)
{
    char *area = memset(map(4 * PAGE), 7, 4 * PAGE);
    CHECK(!mprotect(area, PAGE, PROT_READ) && !mprotect(area + PAGE, PAGE, PROT_NONE));
    CHECK(!munmap(area + 2 * PAGE, PAGE) && !madvise(area + 3 * PAGE, PAGE, MADV_DONTNEED));
    IN_CHILD(CHECK(*area == 7 && !writable(area) && !readable(area + PAGE) && !area[3 * PAGE]);
             CHECK(!mprotect(area + PAGE, PAGE, RW) && area[PAGE] == 7);
             FAILS(mprotect(area + 2 * PAGE, PAGE, RW), ENOMEM));
    CHECK(!readable(area + PAGE));
}

/* Random changes in a parent and in each child, so that no child can get by on what the last had. */
FORK_CASE(each_child_follows_a_model)
{
    enum { PAGES = 16, UNMAPPED = -1 };
    static char data[PAGES * PAGE] __attribute__((aligned(PAGE))) = {[0 ... PAGES * PAGE - 1] = 9};
    struct { int protection; char value, first; } model[2 * PAGES];
    char *area = map(PAGES * PAGE);
    readable(area), writable(area);
    for (int i = 0; i < 2 * PAGES; i++)
        model[i] = (typeof(*model)){RW, i < PAGES ? 0 : 9, i < PAGES ? 0 : 9};
#define AT(i) (i < PAGES ? area + i * PAGE : data + (i - PAGES) * PAGE)
    for (int round = 0; round < 400; round++) {
        pid_t child = fork();
        for (int i = 0; !child && i < 2 * PAGES; i++) {
            CHECK(readable(AT(i)) == (model[i].protection > 0));
            CHECK(writable(AT(i) + 1) == (model[i].protection == RW) || round % 2);
            CHECK(model[i].protection <= 0 || *AT(i) == model[i].value);
        }
        CHECK(!child || finish(child) == 0);
        srand(2 * round + !child);
        for (int changes = rand() % 4; changes--;) {
            int i = rand() % (2 * PAGES), action = rand() % (round < 200 ? 4 : 8);
            typeof(*model) *page = &model[i];
            if (action < 3 && page->protection == RW)
                *AT(i) = page->value = (char)rand();
            else if (action == 3 && !madvise(AT(i), PAGE, MADV_DONTNEED))
                page->value = page->first;
            else if (action == 4 && page->protection != UNMAPPED)
                CHECK(!mprotect(AT(i), PAGE, page->protection = (int[]){0, PROT_READ, RW}[rand() % 3]));
            else if (action == 5 && !munmap(AT(i), PAGE))
                page->protection = UNMAPPED;
            else if (action > 5 && mmap(AT(i), PAGE, RW, MAP_PRIVATE | MAP_ANON | MAP_FIXED, -1, 0) == AT(i))
                *page = (typeof(*model)){RW};
        }
        if (!child)
            _exit(0);
    }
}

FORK_CASE(mapped_files_are_inherited_after_their_descriptors_close)
{
    int fd = open("/work/f", O_RDWR | O_CREAT, 0600);
    CHECK(pwrite(fd, "a", 1, PAGE) == 1 && pwrite(fd, "b", 1, 2 * PAGE) == 1 && !ftruncate(fd, 4 * PAGE));
    char *own = mmap(NULL, 2 * PAGE, RW, MAP_PRIVATE, fd, PAGE);
    char *shared = mmap(NULL, 3 * PAGE, RW, MAP_SHARED, fd, 0);
    CHECK(!close(fd) && !unlink("/work/f"));
    *own = 'c';
    CHECK((own = mremap(own, 2 * PAGE, 9 * PAGE, MREMAP_MAYMOVE)) != MAP_FAILED);
    IN_CHILD(CHECK(*own == 'c' && own[PAGE] == 'b' && !readable(own + 3 * PAGE));
             shared[2 * PAGE] = 'd';
             CHECK(own[PAGE] == 'd' && !madvise(own, PAGE, MADV_DONTNEED) && *own == 'a'));
    CHECK(*own == 'c' && shared[2 * PAGE] == 'd');
}

FORK_CASE(shared_zeros_and_their_futexes_stay_shared)
{
    char *area = map_shared(4 * PAGE);
    sem_t *turns = (sem_t *)(area + 2 * PAGE);
    CHECK(!sem_init(turns, 1, 0) && !sem_init(turns + 1, 1, 0) && !munmap(area, PAGE));
    CHECK(!mprotect(area + 3 * PAGE, PAGE, PROT_READ));
    pid_t child = fork();
    for (int i = 0; i < 200; i++)
        if (child)
            CHECK(!sem_post(turns) && !sem_wait(turns + 1) && area[PAGE] == (char)(i + 1));
        else
            CHECK(!sem_wait(turns) && (area[PAGE]++, !sem_post(turns + 1)));
    if (!child) {
        IN_CHILD(CHECK(!madvise(area + PAGE, PAGE, MADV_DONTNEED) && !writable(area + 3 * PAGE));
                 area[PAGE + 1] = 5);
        _exit(0);
    }
    CHECK(finish(child) == 0 && area[PAGE + 1] == 5);
}

FORK_CASE(a_writable_mapping_outlives_a_seal)
{
    int fd = memfd_create("sealed", MFD_ALLOW_SEALING);
    CHECK(!ftruncate(fd, PAGE));
    char *before = mmap(NULL, PAGE, RW, MAP_SHARED, fd, 0);
    CHECK(!fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE));
    char *after = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0);
    IN_CHILD(*before = 1; FAILS(mprotect(after, PAGE, RW), EACCES));
    CHECK(*after == 1);
}

FORK_CASE(dev_zero_maps_as_anonymous_memory)
{
    int fd = open("/dev/zero", O_RDWR);
    char *own = mmap(NULL, PAGE, RW, MAP_PRIVATE, fd, 0), *shared = mmap(NULL, PAGE, RW, MAP_SHARED, fd, 0);
    IN_CHILD(*own = *shared = 1);
    CHECK(*own == 0 && *shared == 1);
    FAILS(mmap(NULL, PAGE, RW, MAP_SHARED, open("/dev/zero", O_RDONLY), 0), EACCES);
}

static __attribute__((noinline)) void check_and_spoil_stack(void)
{
    volatile char *deep = (char *)__builtin_frame_address(0) - 100000;
    CHECK(*deep != 'x');
    *deep = 'x';
}

/* A later child may be given the window of an earlier one. */
FORK_CASE(a_child_finds_nothing_of_its_siblings)
{
    static const char constant[2 * PAGE] __attribute__((aligned(PAGE))) = "c";
    static char data[2 * PAGE] = "d", zeros[2 * PAGE];
    char *heap = map(2 * PAGE), *shared = map_shared(PAGE);
    volatile char *places[] = {data + PAGE, zeros + PAGE, heap, (char *)constant + 1};
    for (int round = 0; round < 60; round++)
        IN_CHILD(char *fresh = map(PAGE); CHECK(!*fresh && !*places[3] && !writable((char *)constant));
                 check_and_spoil_stack();
                 for (int i = 0; i < 3; i++) CHECK(!(*places[i])++);
                 *fresh = 1;
                 if (round % 3 == 1) CHECK(!mprotect((char *)constant, PAGE, RW) && ++*places[3] &&
                                           !mprotect((char *)constant, PAGE, PROT_READ));
                 if (round % 5 == 2) CHECK(mmap(heap, PAGE, RW, MAP_SHARED | MAP_ANON | MAP_FIXED, -1, 0) == heap && ++*heap);
                 ++*shared);
    CHECK(*shared == 60);
}

SANDBOX_FORK_CASE(shared_zeros_stay_shared_as_they_grow_and_move, "on Linux the new part gives SIGBUS")
{
    char *area = map_shared(PAGE);
    for (int pages = 1; pages < 64; pages *= 4) {
        CHECK((area = mremap(area, pages * PAGE, 4 * pages * PAGE, MREMAP_MAYMOVE)) != MAP_FAILED);
        IN_CHILD(area[0]++, area[4 * pages * PAGE - 1] = 1);
        CHECK(area[4 * pages * PAGE - 1] == 1);
    }
    CHECK(area[0] == 3);
}

FORK_CASE(descriptors_are_shared_and_record_locks_are_not)
{
    int fd = open("/work/f", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    struct flock lock = {.l_type = F_WRLCK};
    CHECK(!fcntl(fd, F_SETLK, &lock) && !flock(fd, LOCK_EX) && !chdir("/work"));
    umask(027);
    IN_CHILD(CHECK(write(fd, "ab", 2) == 2 && fcntl(fd, F_GETFD) == FD_CLOEXEC);
             CHECK(!fcntl(fd, F_GETLK, &lock) && lock.l_pid == getppid());
             CHECK(!flock(fd, LOCK_EX | LOCK_NB) && !close(fd));
             CHECK(umask(0) == 027 && !access("f", F_OK) && !chdir("/")));
    IN_CHILD(FAILS(fcntl(fd, F_SETLK, &lock), EAGAIN));
    CHECK(lseek(fd, 0, SEEK_CUR) == 2 && umask(0) == 027 && !access("f", F_OK));
}

static volatile int handled;
static void count(int signal, siginfo_t *info, void *context) { handled++; }

FORK_CASE(actions_and_masks_are_inherited_but_not_signals_or_timers)
{
    sigset_t set;
    timer_t timer;
    struct itimerspec left;
    stack_t stack = {.ss_sp = map(16 * PAGE), .ss_size = 16 * PAGE}, seen;
    handle(SIGUSR1, count, SA_ONSTACK);
    sigemptyset(&set), sigaddset(&set, SIGUSR1);
    CHECK(!sigprocmask(SIG_BLOCK, &set, NULL) && !raise(SIGUSR1) && !kill(getpid(), SIGUSR1));
    CHECK(!sigaltstack(&stack, NULL) && !timer_create(CLOCK_MONOTONIC, NULL, &timer) && !alarm(1000));
    IN_CHILD(CHECK(!alarm(0) && !sigaltstack(NULL, &seen) && seen.ss_sp == stack.ss_sp);
             FAILS(timer_gettime(timer, &left), EINVAL);
             CHECK(!raise(SIGUSR1) && !handled && !sigprocmask(SIG_UNBLOCK, &set, NULL) && handled == 1);
             CHECK(gettid() == getpid()));
    CHECK(alarm(0) > 100 && !sigprocmask(SIG_UNBLOCK, &set, NULL) && handled == 2);
}

static __attribute__((noinline)) long deep(long depth)
{
    volatile long mark = depth;
    return depth ? deep(depth - 1) + mark - depth : fork();
}

static void *fork_deep(void *unused)
{
    pid_t child = deep(3000);
    if (!child)
        _exit(join(in_thread((void *(*)(void *))getpid, 0)) ? 5 : 1);
    return (void *)(long)finish(child);
}

FORK_CASE(a_child_returns_through_its_parents_calls_in_any_thread)
{
    CHECK(fork_deep(NULL) == (void *)5 && join(in_thread(fork_deep, NULL)) == (void *)5);
}

static volatile long *counters, stop;

static void *count_up(void *first)
{
    for (volatile long *pair = first; !stop; pair[1 << 18]++)
        if (++*pair % 512 == 0)
            getppid();
    return NULL;
}

static void *write_much(void *fd)
{
    long written = write((long)fd, map(1 << 20), 1 << 20);
    close((long)fd);
    return (void *)written;
}

static void *fork_often(void *unused)
{
    for (int round = 0; round < 40; round++)
        IN_CHILD(for (int i = 0; i < 2; i++) CHECK((unsigned long)(counters[i] - counters[i + (1 << 18)]) <= 1));
    return NULL;
}

FORK_CASE(the_child_sees_one_moment_and_other_threads_see_nothing)
{
    int ends[2];
    char chunk[PAGE];
    sigset_t set; /* or SIGCHLD would cut the write short */
    CHECK(!sigfillset(&set) && !sigprocmask(SIG_BLOCK, &set, NULL));
    counters = memset(map(4 << 20), 0, 4 << 20);
    CHECK(!socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    pthread_t threads[] = {in_thread(write_much, (void *)(long)ends[1]), in_thread(count_up, (void *)counters),
                           in_thread(count_up, (void *)(counters + 1)), in_thread(fork_often, NULL)};
    fork_often(NULL);
    join(threads[3]);
    stop = 1;
    join(threads[1]), join(threads[2]);
    while (read(ends[0], chunk, sizeof chunk) > 0) {}
    CHECK(join(threads[0]) == (void *)(1 << 20));
}

static void *churn(void *unused)
{
    while (!stop) {
        void *volatile block = malloc(300 << 10);
        free(block);
    }
    return NULL;
}

FORK_CASE(a_child_can_allocate_although_another_thread_was_in_malloc)
{
    void *volatile blocks[] = {malloc(2 << 20), malloc(200 << 10)};
    free(blocks[0]);
    pthread_t other = in_thread(churn, NULL);
    for (int round = 0; round < 150; round++)
        IN_CHILD(CHECK((blocks[0] = malloc(9 << 20)) && map(2 << 20) != MAP_FAILED));
    stop = 1;
    join(other);
}

static volatile pid_t forked = -1;
static void fork_now(int signal, siginfo_t *info, void *context) { forked = fork(); }
static void raise_next(int signal, siginfo_t *info, void *context) { raise(SIGUSR1); }

static void end_child(void)
{
    if (!forked)
        _exit(6);
    CHECK(finish(forked) == 6);
}

FORK_CASE(a_child_returns_from_handlers_that_interrupted_calls)
{
    sigset_t both;
    CHECK(!sigaltstack(&(stack_t){.ss_sp = map(16 * PAGE), .ss_size = 16 * PAGE}, NULL));
    handle(SIGUSR1, fork_now, SA_ONSTACK), handle(SIGUSR2, raise_next, 0), handle(SIGHUP, count, 0);
    raise(SIGUSR2), end_child();

    /* The second signal comes as the first one's handler returns. */
    struct sigaction first = {.sa_sigaction = count};
    sigemptyset(&both), sigaddset(&both, SIGHUP), sigaddset(&both, SIGUSR1);
    first.sa_mask = both;
    CHECK(!sigaction(SIGHUP, &first, NULL) && !sigprocmask(SIG_BLOCK, &both, NULL));
    raise(SIGHUP), raise(SIGUSR1);
    CHECK(!sigprocmask(SIG_UNBLOCK, &both, NULL) && handled == 1);
    end_child();

    CHECK(!sigprocmask(SIG_BLOCK, &both, NULL) && !raise(SIGUSR1));
    FAILS(sigsuspend(&(sigset_t){0}), EINTR);
    end_child();
}

static int return_argument(void *argument) { return (long)argument; }

FORK_CASE(clone_with_only_sigchld_forks)
{
    int id = 0;
    long child = syscall(SYS_clone, SIGCHLD | CLONE_CHILD_SETTID, 0, 0, &id, 0, 0);
    if (!child)
        _exit(id == getpid() ? 3 : 1);
    CHECK(finish(child) == 3 && !id);
    child = clone(return_argument, map(16 * PAGE) + 16 * PAGE, SIGCHLD | CLONE_PARENT_SETTID, (void *)4, &id);
    CHECK(finish(child) == 4 && id == child);
}

/* ---- Roles for fork/test_forks.py ------------------------------------------------------------ */

/* Each process forks until it cannot, reports the error, and stays. */
ROLE(above_a_bomb)
{
    int reports[2], count = 0;
    char error = 0;
    CHECK(!pipe(reports));
    pid_t first = fork();
    if (!first) {
        CHECK(!setpgid(0, 0) && map(1 << 20) != MAP_FAILED);
        while (fork() >= 0) {}
        CHECK(write(reports[1], &(char){errno}, 1) == 1 && !close(reports[1]));
        for (;;)
            pause();
    }
    close(reports[1]);
    while (read(reports[0], &error, 1) == 1)
        count++;
    CHECK(map(1 << 20) != MAP_FAILED);
    IN_CHILD();
    CHECK(!kill(-first, SIGKILL) && finish(first) == -SIGKILL);
    printf("%d %d", count, error);
}

static long free_memory(void)
{
    struct sysinfo info;
    return sysinfo(&info) ? -1 : (long)(info.freeram * info.mem_unit);
}

ROLE(fail_to_fork)
{
    int ends[2], count = 0;
    char *large = map(40 << 20), *shared = map_shared(PAGE);
    CHECK(large != MAP_FAILED && shared != MAP_FAILED && !pipe(ends));
    const long before = free_memory();
    for (int i = 0; i < 100; i++)
        FAILS(fork(), ENOMEM);
    CHECK(free_memory() == before && !munmap(large, 40 << 20));
    FAILS(wait(NULL), ECHILD);
    for (pid_t child; (child = fork()) >= 0; count++)
        if (!child)
            _exit(0);
    for (int i = 0; i < 100; i++)
        FAILS(i % 2 ? fork() : vfork(), EAGAIN);
    for (CHECK(count == 7); count; count--)
        CHECK(wait(NULL) > 0);
    CHECK(free_memory() == before + (40 << 20) && !close(ends[1]) && read(ends[0], large, 1) == 0);
    IN_CHILD();
}

/* Children of each kind, with something of everything that a fork copies or holds. */
ROLE(fork_on_request)
{
    for (int count, done; scanf("%d", &count) == 1; dprintf(1, "%d\n", done))
        for (done = 0; done < count; done++) {
            int fd = open("/ro/text", O_RDONLY);
            char *file = mmap(NULL, PAGE, RW, MAP_PRIVATE, fd, 0), *shared = map_shared(PAGE);
            handle(SIGUSR1, fork_now, 0);
            *file = *shared = 1;
            if (done % 2)
                raise(SIGUSR1), end_child();
            else
                IN_CHILD(*map(done % 7 * PAGE + 1) = 1;
                         if (done % 8 == 0) CHECK(!execl("/bin/cases", "cases", "exit_with", "0", NULL)));
            CHECK(!close(fd) && !munmap(file, PAGE) && !munmap(shared, PAGE));
        }
}

ROLE(fork_with_a_sparse_heap)
{
    char *area = map(900 << 20);
    for (size_t at = 0; at < 900 << 20; at += 128 << 20)
        area[at] = 1;
    IN_CHILD(ready(); CHECK(read(0, area, 1) == 0));
}

ROLE(has_no_fork)
{
    FAILS(fork(), ENOSYS);
    FAILS(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0, 0), ENOSYS);
}
