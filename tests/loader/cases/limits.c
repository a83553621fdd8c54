/* A process's own limits, and its share of those of the whole tree. */
#include "cases.h"

static int has_limit(int resource, rlim_t soft, rlim_t hard)
{
    struct rlimit limit;
    return !getrlimit(resource, &limit) && limit.rlim_cur == soft && limit.rlim_max == hard;
}

ROLE(has_48_of_64_descriptors) { CHECK(has_limit(RLIMIT_NOFILE, 48, 64)); }

CASE(a_soft_limit_moves_freely_below_the_hard_one)
{
    const int resources[] = {RLIMIT_NOFILE, RLIMIT_STACK, RLIMIT_AS, RLIMIT_DATA};
    for (int i = 0; i < 4; i++) {
        struct rlimit old;
        rlim_t low = i ? 4 << 20 : 64;
        CHECK(!getrlimit(resources[i], &old));
        CHECK(!setrlimit(resources[i], &(struct rlimit){low, old.rlim_max}));
        CHECK(has_limit(resources[i], low, old.rlim_max));
        CHECK(!setrlimit(resources[i], &old) && has_limit(resources[i], old.rlim_cur, old.rlim_max));
    }
}

CASE(the_soft_limit_holds_and_the_hard_one_only_falls)
{
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){48, 64}) && !run("has_48_of_64_descriptors", NULL));
    FAILS(dup2(0, 48), EBADF);
    CHECK(!setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}) && dup2(0, 48) == 48);
    FAILS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){65, 64}), EINVAL);
    if (!ON_LINUX || getuid()) /* root may */
        FAILS(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 65}), EPERM);
}

/* ---- Roles for test_limits.py ---------------------------------------------------------------- */

/* Starts a child that takes all that it can of a resource and keeps it. Returns how much. */
static int start_hog(const char *resource)
{
    static int in[2], out[2];
    char report[32] = "";
    CHECK(in[0] || (!pipe2(in, O_CLOEXEC) && !pipe2(out, O_CLOEXEC)));
    CHECK(start_as("/bin/cases", "hog", resource, in[0], out[1]) > 0);
    CHECK(read(out[0], report, sizeof report - 1) > 0);
    return atoi(report);
}

static void *nothing(void *unused) { return unused; }

ROLE(above_hogs)
{
    CHECK(start_hog(argument) > 0);
    while (start_hog(argument) > 0) {}
    CHECK(map(1 << 20) != MAP_FAILED && open("/ro/text", O_RDONLY) > 0);
    join(in_thread(nothing, NULL));
    CHECK(run("exit_with", "1") == 1);
}

/* Starts children until that fails, and prints how many there are, and the error. */
ROLE(spawn_to_the_limit)
{
    int ends[2], count = 0;
    CHECK(!pipe2(ends, O_CLOEXEC));
    while (start_as("/bin/cases", "until_end_of_input", NULL, ends[0], 1) > 0)
        count++;
    dprintf(1, "%d %d", count, errno);
}

ROLE(write_a_mebibyte)
{
    int fd = open("/work/large", O_WRONLY | O_CREAT, 0644);
    exit(pwrite(fd, "x", 1, 1 << 20) == 1 ? 0 : errno);
}
