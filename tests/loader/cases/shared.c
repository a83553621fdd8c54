/* System V shared memory, and mlock. */
#include "cases.h"

#include <sys/shm.h>
#include <sys/sysinfo.h>

static struct shmid_ds status_of(int id)
{
    struct shmid_ds status;
    CHECK(!shmctl(id, IPC_STAT, &status));
    return status;
}

ROLE(answer_in_segment)
{
    char *seen = shmat(shmget(77, 0, 0), NULL, 0);
    CHECK(seen != (void *)-1 && !strcmp(seen, "ask") && status_of(shmget(77, 0, 0)).shm_nattch == 3);
    strcpy(seen, "answer");
}

CASE(a_segment_follows_system_v)
{
    FAILS(shmget(77, PAGE, 0), ENOENT);
    FAILS(shmget(77, 0, IPC_CREAT), EINVAL);
    int id = shmget(77, PAGE + 1, IPC_CREAT | IPC_EXCL | 0640);
    CHECK(id >= 0 && shmget(77, 1, IPC_CREAT) == id);
    FAILS(shmget(77, 1, IPC_CREAT | IPC_EXCL), EEXIST);
    FAILS(shmget(77, PAGE + 2, 0), EINVAL);
    struct shmid_ds status = status_of(id);
    CHECK(status.shm_segsz == PAGE + 1 && status.shm_cpid == getpid() && status.shm_perm.mode == 0640);
    CHECK(!status.shm_nattch && !status.shm_atime && status.shm_ctime && status.shm_perm.uid == geteuid());

    char *one = shmat(id, NULL, 0), *two = shmat(id, NULL, SHM_RDONLY);
    CHECK(one != (void *)-1 && two != (void *)-1 && !one[2 * PAGE - 1]);
    FAILS(mprotect(two, PAGE, RW), EACCES);
    strcpy(one, "ask");
    CHECK(run("answer_in_segment", NULL) == 0 && !strcmp(two, "answer") && status_of(id).shm_nattch == 2);

    FAILS(shmat(id, two, 0), EINVAL);
    FAILS(shmat(id, two + 1, SHM_REMAP), EINVAL);
    FAILS(shmdt(one + PAGE), EINVAL);
    FAILS(shmdt(map(PAGE)), EINVAL);
    CHECK(shmat(id, two + 1, SHM_REMAP | SHM_RND) == two && !munmap(two, PAGE) && !shmdt(two));
    FAILS(mprotect(two + PAGE, PAGE, PROT_READ), ENOMEM);

    status.shm_perm.mode = 0600;
    CHECK(!shmctl(id, IPC_SET, &status) && !shmctl(id, IPC_RMID, NULL));
    FAILS(shmget(77, 0, 0), ENOENT);
    status = status_of(id);
    CHECK(status.shm_perm.mode == (0600 | SHM_DEST) && status.shm_nattch == 1 && status.shm_dtime);
    CHECK((two = shmat(id, NULL, 0)) != (void *)-1 && !shmdt(one) && !strcmp(two, "answer") && !shmdt(two));
    FAILS(shmat(id, NULL, 0), EINVAL);
    FAILS(shmctl(id, IPC_STAT, &status), EINVAL);
}

ROLE(has_attachments) { CHECK(status_of(unhex(argument)).shm_nattch == 1); }

FORK_CASE(fork_inherits_attachments_and_exec_drops_them)
{
    int id = shmget(IPC_PRIVATE, PAGE, 0600);
    char *seen = shmat(id, NULL, 0);
    CHECK(!shmctl(id, IPC_RMID, NULL));
    IN_CHILD(*seen = 1; CHECK(status_of(id).shm_nattch == 2);
             CHECK(!execl("/bin/cases", "cases", "has_attachments", hex(id), NULL)));
    CHECK(*seen == 1 && status_of(id).shm_nattch == 1);
}

static int is_locked(char *address) { return msync(address, PAGE, MS_INVALIDATE) && errno == EBUSY; }

CASE(locks_cover_whole_pages_and_move_with_them)
{
    char *area = map(4 * PAGE);
    CHECK(!munmap(area + 3 * PAGE, PAGE) && !mlock(area + PAGE - 1, 2) && !mlock(area, 0));
    CHECK(is_locked(area) && is_locked(area + PAGE) && !is_locked(area + 2 * PAGE));
    FAILS(mlock(area + 3 * PAGE, 1), ENOMEM);
    FAILS(munlock(area + 3 * PAGE, 1), ENOMEM);
    FAILS(syscall(SYS_mlock2, area, 1, 2), EINVAL);
    FAILS(mlockall(0), EINVAL);
    FAILS(mlockall(MCL_ONFAULT), EINVAL);
    CHECK(!munlock(area + PAGE, 1) && is_locked(area) && !is_locked(area + PAGE));
    *area = 1;
    CHECK((area = mremap(area, PAGE, 3 * PAGE, MREMAP_MAYMOVE)) != MAP_FAILED);
    CHECK(*area == 1 && is_locked(area + 2 * PAGE));
    CHECK(!mlockall(MCL_FUTURE) && is_locked(map(PAGE)));
    CHECK(!munlockall() && !is_locked(area) && !is_locked(map(PAGE)));
}

CASE(a_small_program_can_lock_all_its_memory)
{
    char *area = map(PAGE);
    CHECK(!mlockall(MCL_CURRENT) && is_locked(area) && is_locked((char *)((uintptr_t)&area & -PAGE)));
    CHECK(!is_locked(map(PAGE)) && !munlockall() && !is_locked(area));
}

FORK_CASE(a_child_inherits_no_memory_locks)
{
    char *own = map(PAGE), *shared = mmap(NULL, PAGE, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(!mlock(own, 1) && !mlock(shared, 1) && !mlockall(MCL_FUTURE));
    IN_CHILD(CHECK(!is_locked(own) && !is_locked(shared) && !is_locked(map(PAGE))));
    CHECK(is_locked(own) && is_locked(shared));
}

#if !ON_LINUX
#include <occlum.h>

SANDBOX_CASE(the_limit_on_locks_and_a_segments_mode_bind_all_but_root, "needs a second user")
{
    char *area = map(3 * PAGE);
    CHECK(getuid() || !setuid(1000));
    CHECK(!setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){2 * PAGE, 2 * PAGE}));
    CHECK(!mlock(area, 2 * PAGE) && !mlock(area, PAGE) && !mlockall(MCL_FUTURE));
    FAILS(mlock(area + 2 * PAGE, 1), ENOMEM);
    FAILS(map(PAGE), EAGAIN);
    FAILS(mlockall(MCL_CURRENT), ENOMEM);
    CHECK(!munlockall() && !setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}));
    FAILS(mlock(area, 1), EPERM);

    int id = shmget(5, PAGE, IPC_CREAT | 0400);
    FAILS(shmget(5, PAGE, 0600), EACCES);
    FAILS(shmat(id, NULL, 0), EACCES);
    FAILS(shmat(id, NULL, SHM_RDONLY | SHM_EXEC), EACCES);
    CHECK(shmat(id, NULL, SHM_RDONLY) != (void *)-1);
}

ROLE(is_kept_from_segment)
{
    int id = unhex(argument);
    FAILS(shmget(77, 0, 0), EACCES);
    FAILS(shmat(id, NULL, SHM_RDONLY), EACCES);
    FAILS(shmctl(id, IPC_STAT, &(struct shmid_ds){0}), EACCES);
    FAILS(shmctl(id, IPC_SET, &(struct shmid_ds){0}), EPERM);
    FAILS(shmctl(id, IPC_RMID, NULL), EPERM);
    FAILS(shmctl(id, OCCLUM_SHM_ALLOW, (void *)(char[32]){0}), EACCES);
}

ROLE(becomes_a_stranger)
{
    CHECK(shmat(unhex(argument), NULL, 0) != (void *)-1);
    CHECK(!execl("/bin/stranger", "cases", "is_kept_from_segment", argument, NULL));
}

ROLE(is_let_into_segment)
{
    *(char *)shmat(shmget(77, 0, 0), NULL, 0) = 1;
    FAILS(shmctl(shmget(77, 0, 0), IPC_RMID, NULL), EPERM);
}

SANDBOX_CASE(other_keys_need_a_place_on_a_segments_list, "signatures")
{
    unsigned char key_id[32];
    int id = shmget(77, PAGE, IPC_CREAT | 0666);
    CHECK(!finish(start_as("/bin/stranger", "is_kept_from_segment", hex(id), 0, 1)));
    CHECK(!run("becomes_a_stranger", hex(id)));
    CHECK(read(open("/bin/stranger.id", O_RDONLY), key_id, 32) == 32);
    CHECK(!shmctl(id, OCCLUM_SHM_ALLOW, (void *)key_id));
    CHECK(!finish(start_as("/bin/stranger", "is_let_into_segment", NULL, 0, 1)) && *(char *)shmat(id, NULL, 0));
}
#endif

/* ---- Roles for fork/test_forks.py, which sets a total of 64 MiB ------------------------------ */

static long free_mebibytes(void)
{
    struct sysinfo info;
    CHECK(!sysinfo(&info));
    return (info.freeram * info.mem_unit + (1 << 19)) >> 20;
}

ROLE(make_a_segment) { CHECK(shmget(77, 16 << 20, IPC_CREAT | 0600) >= 0); }

ROLE(segments_stay_charged)
{
    const long before = free_mebibytes();
    CHECK(!run("make_a_segment", NULL) && free_mebibytes() == before - 16);
    FAILS(shmget(IPC_PRIVATE, 50 << 20, 0600), ENOMEM);
    FAILS(shmget(IPC_PRIVATE, 1UL << 62, 0600), ENOMEM);
    int id = shmget(77, 0, 0);
    char *seen = shmat(id, NULL, 0);
    CHECK(!shmctl(id, IPC_RMID, NULL) && !munmap(seen + PAGE, (16 << 20) - PAGE));
    CHECK(free_mebibytes() == before - 16 && !shmdt(seen) && free_mebibytes() == before);
}

ROLE(shared_zeros_stay_charged)
{
    int ends[2];
    const long before = free_mebibytes();
    char *area = mmap(NULL, 40 << 20, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(area != MAP_FAILED && !pipe(ends));
    pid_t child = fork(); /* which would not fit if both were charged for it */
    if (!child) {
        CHECK(!munmap(area + PAGE, (40 << 20) - PAGE) && write(ends[1], "!", 1) == 1);
        pause();
    }
    CHECK(child > 0 && holds(ends[0], "!") && !munmap(area, 40 << 20) && free_mebibytes() <= before - 40);
    FAILS(map(30 << 20), ENOMEM);
    CHECK(!kill(child, SIGKILL) && finish(child) == -SIGKILL && free_mebibytes() == before);
}

/* For a host that allows 1 MiB of locks. */
ROLE(fork_with_shared_memory_locked)
{
    const size_t size = 768 << 10;
    char *shared = mmap(NULL, size, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(!mlock(shared, size));
    FAILS(mlock(map(size), size), ENOMEM);
    IN_CHILD(CHECK(!is_locked(shared)), shared[0] = 1, shared[size - 1] = 2);
    CHECK(is_locked(shared) && shared[0] == 1 && shared[size - 1] == 2);
}
