/* Users, prctl, the scheduler's calls and robust mutexes. */
#include "cases.h"

#include <grp.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>

static int users_are(uid_t real, uid_t effective, uid_t saved)
{
    uid_t r, e, s;
    return !getresuid(&r, &e, &s) && r == real && e == effective && s == saved && getuid() == r &&
           geteuid() == e;
}

static void *see_the_drop(void *ends)
{
    return (void *)(long)(holds(*(int *)ends, "!") && users_are(7, 7, 7));
}

ROLE(started_as_another_user)
{
    CHECK(users_are(1, 0, 0) && getegid() == 6 && getgroups(0, 0) == 2);
    CHECK(getauxval(AT_UID) == 1 && getauxval(AT_EUID) == 0 && getauxval(AT_EGID) == 6);
}

static void drop_from_root(void)
{
    gid_t groups[3], r, e, s;
    CHECK(!setgroups(2, (gid_t[]){8, 9}) && getgroups(3, groups) == 2 && groups[1] == 9);
    FAILS(getgroups(1, groups), EINVAL);
    CHECK(!setregid(5, 6) && !getresgid(&r, &e, &s) && r == 5 && e == 6 && s == 6);
    CHECK(!setresuid(1, 0, 3) && !run("started_as_another_user", NULL));
    CHECK(!setresuid(1, 2, 0) && users_are(1, 2, 0));
    CHECK(!setreuid(-1, 1) && users_are(1, 1, 0));
    FAILS(seteuid(2), EPERM);
    FAILS(setreuid(0, -1), EPERM);
    CHECK(setfsuid(0) == 1 && setfsuid(9) == 0 && setfsuid(-1) == 0);
    int ends[2];
    CHECK(!pipe(ends));
    pthread_t thread = in_thread(see_the_drop, ends);
    CHECK(!setuid(0) && users_are(1, 0, 0) && !setuid(7) && write(ends[1], "!", 1) && join(thread));
}

CASE(a_user_that_is_dropped_stays_dropped)
{
    if (!getuid())
        drop_from_root();
    CHECK(!setuid(getuid()) && !setgid(getgid()));
    FAILS(setuid(0), EPERM);
    FAILS(setresgid(-1, 4242, -1), EPERM);
    FAILS(setgroups(0, NULL), EPERM);
    FAILS(setuid(-1), EINVAL);
}

SANDBOX_CASE(a_dropped_user_owns_what_it_makes_in_a_grant, "there Linux asks for permission")
{
    struct stat status;
    CHECK(getuid() || !(setgid(4243) || setuid(4242)));
    write_file("/work/made", "text");
    CHECK(!stat("/work/made", &status) && status.st_uid == getuid() && status.st_gid == getgid());
    CHECK(!chown("/work/made", getuid(), getgid()));
}

FORK_CASE(a_worker_of_another_user_cannot_signal_its_master)
{
    IN_CHILD(int dropped = !setuid(4242); errno = 0;
             CHECK(kill(getppid(), 0) == -dropped && errno == dropped * EPERM);
             CHECK(!kill(getppid(), SIGCONT)));
}

static void *rename_itself(void *name)
{
    CHECK(!prctl(PR_GET_NAME, name) && !prctl(PR_SET_NAME, "other"));
    return NULL;
}

CASE(prctl_keeps_names_and_flags)
{
    char name[16];
    CHECK(!prctl(PR_GET_NAME, name) && !strcmp(name, "cases"));
    CHECK(!prctl(PR_SET_NAME, "a name that is far too long"));
    CHECK(!join(in_thread(rename_itself, name)) && !strcmp(name, "a name that is "));
    CHECK(!prctl(PR_GET_NAME, name) && !strcmp(name, "a name that is "));
    CHECK(prctl(PR_GET_DUMPABLE) == 1 && !prctl(PR_SET_DUMPABLE, 0) && !prctl(PR_GET_DUMPABLE));
    CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0) == 1);
    FAILS(prctl(PR_SET_NO_NEW_PRIVS, 0, 0, 0, 0), EINVAL);
    FAILS(prctl(PR_SET_PDEATHSIG, 65), EINVAL);
    FAILS(prctl(9999), EINVAL);
}

ROLE(started_nicely)
{
    cpu_set_t cpus;
    CHECK(getpriority(PRIO_PROCESS, 0) == 19 && syscall(SYS_sched_getscheduler, 0) == SCHED_BATCH);
    CHECK(!sched_getaffinity(0, sizeof cpus, &cpus) && CPU_COUNT(&cpus) == 1);
    CHECK(sched_getcpu() == (int)unhex(argument));
}

CASE(scheduling_is_kept_and_inherited)
{
    cpu_set_t cpus = {0};
    struct sched_param parameter = {0};
    int policy, cpu = sched_getcpu();
    CHECK(sched_get_priority_min(SCHED_FIFO) == 1 && sched_get_priority_max(SCHED_RR) == 99);
    FAILS(sched_get_priority_max(77), EINVAL);
    CHECK(pthread_setschedparam(pthread_self(), SCHED_FIFO, &parameter) == EINVAL);
    CHECK(ON_LINUX || pthread_setschedparam(pthread_self(), SCHED_RR, &(struct sched_param){1}) == EPERM);
    CHECK(!pthread_setschedparam(pthread_self(), SCHED_BATCH, &parameter));
    CHECK(!pthread_getschedparam(pthread_self(), &policy, &parameter) && policy == SCHED_BATCH);
    FAILS(sched_setaffinity(0, sizeof cpus, &cpus), EINVAL);
    CPU_SET(cpu, &cpus);
    CHECK(!sched_setaffinity(0, sizeof cpus, &cpus) && !setpriority(PRIO_PROCESS, 0, 99));
    CHECK(!run("started_nicely", hex(cpu)));
    FAILS(getpriority(PRIO_PROCESS, 4000000), ESRCH);
    CHECK(getuid() || !setuid(4242));
    FAILS(setpriority(PRIO_PROCESS, 0, -20), EACCES);
    CHECK(!syscall(SYS_membarrier, 16, 0) && !syscall(SYS_membarrier, 8, 0));
}

static pthread_mutex_t *shared_robust_mutex(int protocol)
{
    pthread_mutexattr_t kind;
    int fd = open("/work/mutex", O_RDWR | O_CREAT, 0600);
    pthread_mutex_t *mutex = mmap(NULL, PAGE, RW, MAP_SHARED, fd, 0);
    CHECK(!ftruncate(fd, PAGE) && !pthread_mutexattr_init(&kind));
    CHECK(!pthread_mutexattr_setrobust(&kind, 1) && !pthread_mutexattr_setpshared(&kind, 1));
    CHECK(protocol < 0 || !(pthread_mutexattr_setprotocol(&kind, protocol) || pthread_mutex_init(mutex, &kind)));
    return mutex;
}

ROLE(hold_the_mutex)
{
    CHECK(!pthread_mutex_lock(shared_robust_mutex(-1)));
    ready();
    usleep(20000);
    if (!strcmp(argument, "exec"))
        execl("/bin/cases", "cases", "pause_for_ever", NULL);
    raise(SIGKILL);
}

ROLE(pause_for_ever) { pause(); }

CASE(a_robust_mutex_outlives_its_owners_process)
{
    for (int i = 0; i < 4; i++) {
        pthread_mutex_t *mutex = shared_robust_mutex(i / 2 ? PTHREAD_PRIO_INHERIT : PTHREAD_PRIO_NONE);
        pid_t pid = start_and_hear("hold_the_mutex", i % 2 ? "exec" : "die");
        CHECK(pthread_mutex_lock(mutex) == EOWNERDEAD && !pthread_mutex_consistent(mutex));
        CHECK(!pthread_mutex_unlock(mutex) && !pthread_mutex_lock(mutex) && !pthread_mutex_unlock(mutex));
        CHECK(!kill(pid, SIGKILL) && finish(pid) == -SIGKILL);
    }
}

/* A list without an end, whose words are at `argument`, in its code, or in a read-only page. */
ROLE(die_with_a_bad_list)
{
    static uintptr_t head[3], entry;
    int *frozen = (int *)map(PAGE);
    *frozen = getpid();
    mprotect(frozen, PAGE, PROT_READ);
    uintptr_t word = *argument == 'r' ? (uintptr_t)frozen : unhex(argument) - window_base();
    head[0] = entry = (uintptr_t)&entry;
    head[1] = word - entry;
    head[2] = (uintptr_t)__occlum_code_start - head[1];
    CHECK(!syscall(SYS_set_robust_list, head, sizeof head) && write(1, "!", 1) == 1);
    pause();
}

CASE(a_hostile_robust_list_reaches_nothing)
{
    static volatile int word;
    for (int i = 0; i < 2; i++) {
        pid_t pid = start_and_hear("die_with_a_bad_list", i ? "r" : hex(ON_LINUX ? 8 : window_base() + (uintptr_t)&word));
        word = pid;
        CHECK(!kill(pid, SIGKILL) && finish(pid) == -SIGKILL && word == pid);
    }
}
