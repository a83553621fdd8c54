/* /tmp, /dev/shm and memfd. test_built_in.py runs the roles, which need limits or two jobs. */
#include "cases.h"

#include <dirent.h>
#include <sys/file.h>
#include <sys/inotify.h>
#include <sys/statvfs.h>

enum { MIB = 1 << 20, NOBODY = 65534 };

static int create(const char *path) { return open(path, O_RDWR | O_CREAT | O_EXCL, 0600); }

static struct stat status_of(int fd)
{
    struct stat status;
    CHECK(!fstat(fd, &status));
    return status;
}

static int count_names(const char *path)
{
    int count = 0;
    DIR *directory = opendir(path);
    while (readdir(directory))
        count++;
    return closedir(directory), count - 2;
}

CASE(a_file_in_memory_may_be_sparse_and_unlinked)
{
    char byte = 1;
    int fd = create("/tmp/sparse");
    CHECK(pwrite(fd, "end", 3, 1L << 40) == 3 && !unlink("/tmp/sparse"));
    struct stat status = status_of(fd);
    CHECK(status.st_size == (1L << 40) + 3 && status.st_blocks == 8 && !status.st_nlink);
    CHECK(pread(fd, &byte, 1, MIB) == 1 && !byte && lseek(fd, 0, SEEK_HOLE) == 0);
    CHECK(lseek(fd, 0, SEEK_DATA) == 1L << 40 && holds(fd, "end"));
    CHECK(!fallocate(fd, 0, 0, 2 * PAGE) && status_of(fd).st_blocks == 24);
    CHECK(!fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, PAGE) && status_of(fd).st_blocks == 16);
    CHECK(!ftruncate(fd, 1) && !status_of(fd).st_blocks);
    write_file("/tmp/a", "");
    FAILS(rename("/tmp/a", "/dev/shm/a"), EXDEV);
    FAILS(link("/tmp/a", "/work/a"), EXDEV);
}

CASE(a_file_in_memory_is_mapped_shared_or_private)
{
    int fd = create("/tmp/mapped"), reader = open("/tmp/mapped", O_RDONLY);
    CHECK(!ftruncate(fd, PAGE) && write(fd, "old", 3) == 3);
    char *shared = mmap(0, PAGE, RW, MAP_SHARED, fd, 0), *private = mmap(0, PAGE, RW, MAP_PRIVATE, reader, 0);
    char *seen = mmap(0, PAGE, PROT_READ, MAP_SHARED, reader, 0);
    FAILS(mmap(0, PAGE, RW, MAP_SHARED, reader, 0), EACCES);
    FAILS(mprotect(seen, PAGE, RW), EACCES);
    FAILS(mmap(0, PAGE, PROT_READ, MAP_PRIVATE, open("/tmp/mapped", O_WRONLY), 0), EACCES);
    CHECK(!close(fd) && !unlink("/tmp/mapped"));
    private[0] = 'c', strcpy(shared, "new");
    CHECK(!strcmp(seen, "new") && !strcmp(private, "cld") && !ftruncate(open("/tmp/mapped", O_CREAT | O_WRONLY, 0), 0));
    CHECK(!read(reader, private, 0) && pread(reader, private, 3, 0) == 3 && !strcmp(private, "new"));
}

CASE(a_write_through_a_mapping_moves_the_time)
{
    int fd = create("/tmp/mapped");
    CHECK(!ftruncate(fd, PAGE) && !usleep(30000)); /* for the clock to tick */
    char *shared = mmap(0, PAGE, RW, MAP_SHARED, fd, 0);
    CHECK(!futimens(fd, (struct timespec[]){{5}, {5}}) && status_of(fd).st_mtime == 5);
    *shared = 1;
    CHECK(!munmap(shared, PAGE) && !close(fd));
    struct stat status = status_of(open("/tmp/mapped", O_RDONLY));
    CHECK(status.st_mtime > 5 && status.st_blocks == 8);
}

CASE(many_files_in_memory_keep_their_bytes_and_are_listed_once)
{
    enum { FILES = 300 };
    char path[32], seen[FILES] = {0};
    for (int i = 0; i < FILES; i++)
        sprintf(path, "/tmp/%d", i), write_file(path, path);
    DIR *directory = opendir("/tmp");
    for (struct dirent *entry; (entry = readdir(directory));) {
        if (entry->d_name[0] == '.')
            continue;
        int fd = openat(dirfd(directory), entry->d_name, O_RDONLY);
        sprintf(path, "/tmp/%d", atoi(entry->d_name));
        CHECK(holds(fd, path) && status_of(fd).st_ino == entry->d_ino && !close(fd));
        CHECK(!seen[atoi(entry->d_name)]++ && !unlink(path));
    }
    CHECK(!memchr(seen, 0, FILES) && !count_names("/tmp"));
}

static void copy_program(int to)
{
    int from = open("/bin/cases", O_RDONLY);
    while (syscall(SYS_sendfile, to, from, NULL, MIB) > 0) {}
    CHECK(status_of(to).st_size == status_of(from).st_size && !fchmod(to, 0700));
}

CASE(a_signed_program_runs_from_memory)
{
    char path[32];
    int fd = create("/tmp/program"), nameless = memfd_create("program", 0);
    copy_program(fd), copy_program(nameless), close(fd);
    sprintf(path, "/proc/self/fd/%d", nameless);
    for (int i = 0; i < 4; i++)
        CHECK(finish(start_as(i % 2 ? path : "/tmp/program", "exit_with", "7", 0, 1)) == 7);
    if (!vfork())
        fexecve(open("/tmp/program", O_PATH), (char *[]){"cases", "exit_with", "7", NULL}, environ), _exit(1);
    CHECK(wait(&fd) > 0 && WEXITSTATUS(fd) == 7);
    if (!ON_LINUX) {
        CHECK(pwrite(open("/tmp/program", O_WRONLY), "x", 1, 2 * PAGE) == 1);
        FAILS(start_as("/tmp/program", "exit_with", "7", 0, 1), EACCES);
    }
}

ROLE(find_tmp_locked)
{
    int fd = open("/tmp/lock", O_RDWR);
    FAILS(flock(fd, LOCK_EX | LOCK_NB), EWOULDBLOCK);
    FAILS(fcntl(fd, F_SETLK, &(struct flock){F_RDLCK}), EAGAIN);
    write_file("/tmp/left", "by the child");
}

CASE(files_in_memory_take_locks_and_outlive_their_maker)
{
    int fd = create("/tmp/lock");
    CHECK(!flock(fd, LOCK_SH) && !fcntl(fd, F_SETLK, &(struct flock){F_WRLCK}));
    CHECK(!run("find_tmp_locked", NULL) && holds(open("/tmp/left", O_RDONLY), "by the child"));
}

static pid_t lock_holder(const char *path)
{
    struct flock lock = {F_WRLCK};
    CHECK(!fcntl(open(path, O_RDWR), F_GETLK, &lock));
    return lock.l_type == F_UNLCK ? 0 : lock.l_pid;
}

ROLE(still_hold_the_lock)
{
    pid_t self = getpid();
    IN_CHILD(CHECK(lock_holder(argument) == self));
}

FORK_CASE(a_record_lock_passes_through_exec_but_not_fork)
{
    for (int i = 0; i < 2; i++) {
        char *path = i ? "/tmp/lock" : "/work/lock";
        int fd = create(path);
        pid_t parent = getpid();
        CHECK(!fcntl(fd, F_SETLK, &(struct flock){F_WRLCK}));
        IN_CHILD(FAILS(fcntl(fd, F_SETLK, &(struct flock){F_WRLCK}), EAGAIN); close(fd));
        IN_CHILD(CHECK(lock_holder(path) == parent));
        CHECK(!fcntl(fd, F_SETLK, &(struct flock){F_UNLCK}));
        IN_CHILD(CHECK(!fcntl(fd, F_SETLK, &(struct flock){F_WRLCK}));
                 execl("/bin/cases", "cases", "still_hold_the_lock", path, NULL); _exit(1));
        CHECK(!lock_holder(path));
    }
}

CASE(modes_and_owners_hold_in_memory)
{
    int fd = create("/tmp/mine");
    CHECK(status_of(fd).st_uid == geteuid() && !mkdir("/tmp/closed", 0700) && !fchown(fd, -1, getegid()));
    write_file("/tmp/closed/file", "");
    if (!geteuid()) { /* first as another user, then as the owner */
        CHECK(!seteuid(NOBODY));
        FAILS(open("/tmp/mine", O_RDONLY), EACCES);
        FAILS(stat("/tmp/closed/file", &(struct stat){0}), EACCES);
        FAILS(unlink("/tmp/mine"), EPERM);
        FAILS(fchmod(fd, 0666), EPERM);
        FAILS(utimensat(AT_FDCWD, "/tmp/mine", NULL, 0), EACCES);
        CHECK(!seteuid(0) && !fchown(fd, NOBODY, 5) && !lchown("/tmp/closed", NOBODY, -1) && !seteuid(NOBODY));
        CHECK(status_of(fd).st_uid == NOBODY && status_of(fd).st_gid == 5);
    }
    CHECK(!fchmod(fd, 0400) && open("/tmp/mine", O_RDONLY) > 0 && !chmod("/tmp/closed", 0500));
    FAILS(open("/tmp/mine", O_WRONLY), EACCES);
    FAILS(unlink("/tmp/closed/file"), EACCES);
    FAILS(mkdir("/tmp/closed/new", 0700), EACCES);
    CHECK(chown("/tmp/mine", 0, -1) == -1 && !unlink("/tmp/mine"));
}

CASE(a_memfd_takes_seals)
{
    int fd = memfd_create("sealed", MFD_ALLOW_SEALING | MFD_CLOEXEC), plain = memfd_create("", 0);
    CHECK(write(fd, "text", 4) == 4 && fcntl(fd, F_GETFD) == FD_CLOEXEC && !fcntl(fd, F_GET_SEALS));
    char *mapped = mmap(0, PAGE, RW, MAP_SHARED, fd, 0);
    FAILS(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE), EBUSY);
    CHECK(!munmap(mapped, PAGE) && !fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK));
    FAILS(write(fd, "more", 4), EPERM);
    FAILS(ftruncate(fd, 1), EPERM);
    CHECK(pwrite(fd, "n", 1, 0) == 1 && !fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE) && status_of(fd).st_size == 4);
    FAILS(pwrite(fd, "t", 1, 0), EPERM);
    FAILS(mmap(0, PAGE, RW, MAP_SHARED, fd, 0), EPERM);
    CHECK(!strcmp(mmap(0, PAGE, PROT_READ, MAP_PRIVATE, fd, 0), "next"));
    CHECK(fcntl(plain, F_GET_SEALS) == F_SEAL_SEAL);
    FAILS(fcntl(plain, F_ADD_SEALS, F_SEAL_GROW), EPERM);
    FAILS(memfd_create("", 1 << 20), EINVAL);
}

/* Any call may fail. The threads share their descriptors, and close each other's. */
static void *churn(void *seed)
{
    static const char *const names[] = {"/tmp/a", "/tmp/b", "/tmp/a/a", "/tmp/a/b", "a", "../b", "..", "/dev/fd/10",
                                        "/dev/fd/11/a", "/work/a", "/work/b"};
    unsigned state = (uintptr_t)seed;
    char bytes[512];
    for (int i = 0; i < 4000; i++) {
        const char *one = names[rand_r(&state) % 11], *two = names[rand_r(&state) % 11];
        int fd = 10 + rand_r(&state) % 4, made = -1;
        void *mapped;
        switch (rand_r(&state) % 16) {
        case 0: case 1: mkdir(one, 0700); break;
        case 2: remove(one); break;
        case 3: syscall(SYS_renameat2, AT_FDCWD, one, AT_FDCWD, two, i % 3); break;
        case 4: i % 2 ? link(one, two) : mkfifo(one, 0600); break;
        case 5: made = open(one, O_RDWR | O_CREAT | O_NONBLOCK, 0600); break;
        case 6: made = open(one, O_RDONLY | O_NONBLOCK); break;
        case 7: made = inotify_init1(IN_NONBLOCK); break;
        case 8: inotify_add_watch(fd, one, IN_ALL_EVENTS); break;
        case 9: pwrite(fd, bytes, sizeof bytes, i), write(fd, bytes, 1); break;
        case 10: read(fd, bytes, sizeof bytes), syscall(SYS_getdents64, fd, bytes, sizeof bytes); break;
        case 11: ftruncate(fd, i), fstat(fd, &(struct stat){0}); break;
        case 12: i % 2 ? chdir(one) : fchdir(fd); break;
        case 13: readlink(one, bytes, sizeof bytes), getcwd(bytes, sizeof bytes); break;
        case 14: inotify_rm_watch(fd, i % 4); break;
        default:
            if ((mapped = mmap(0, PAGE, PROT_READ, MAP_SHARED, fd, 0)) != MAP_FAILED)
                munmap(mapped, PAGE);
        }
        if (made >= 0)
            dup2(made, fd), close(made);
    }
    return NULL;
}

ROLE(churn_in_threads)
{
    pthread_t threads[4];
    CHECK(signal(SIGPIPE, SIG_IGN) != SIG_ERR && !chdir("/tmp"));
    for (int i = 0; i < 4; i++)
        CHECK(dup2(open("/dev/null", O_RDWR), 10 + i) == 10 + i);
    for (intptr_t i = 0; i < 4; i++)
        threads[i] = in_thread(churn, (void *)i + getpid() * 4);
    for (int i = 0; i < 4; i++)
        join(threads[i]);
    ready();
}

static char *attach(int fd) { return mmap(0, PAGE, RW, MAP_SHARED, fd, 0); }

ROLE(answer_in_shared_memory)
{
    char *shared = attach(shm_open("/object", O_RDWR, 0));
    CHECK(!strcmp(shared, "asked"));
    strcpy(shared, "answered");
}

CASE(posix_shared_memory_joins_processes)
{
    int fd = shm_open("/object", O_RDWR | O_CREAT | O_EXCL, 0600);
    CHECK(!ftruncate(fd, PAGE));
    char *shared = strcpy(attach(fd), "asked");
    CHECK(!run("answer_in_shared_memory", NULL) && !shm_unlink("/object") && !strcmp(shared, "answered"));
    FAILS(shm_open("/object", O_RDWR, 0), ENOENT);
}

#if !ON_LINUX
#include <occlum.h>

static void cannot_change_the_object(void)
{
    write_file("/dev/shm/own", "");
    FAILS(shm_unlink("/object"), EACCES);
    FAILS(chmod("/dev/shm", 0), EPERM);
    FAILS(rename("/dev/shm/object", "/dev/shm/taken"), EACCES);
    FAILS(rename("/dev/shm/own", "/dev/shm/object"), EACCES);
    CHECK(chmod("/dev/shm/object", 0) && link("/dev/shm/object", "/dev/shm/taken") && !shm_unlink("/own"));
    FAILS(occlum_shm_allow(0, (unsigned char[32]){0}), EACCES);
}

/* Its standard input is the object. */
ROLE(is_shut_out_of_the_object)
{
    char bytes[64];
    int ends[2];
    FAILS(shm_open("/object", O_RDWR | O_CREAT, 0666), EACCES);
    FAILS(stat("/dev/shm/object", &(struct stat){0}), EACCES);
    FAILS(read(0, bytes, 1), EACCES);
    FAILS(attach(0), EACCES);
    FAILS(ftruncate(0, 0), EACCES);
    FAILS(fcntl(0, F_SETLK, &(struct flock){F_WRLCK}), EACCES);
    FAILS(open("/dev/stdin", O_RDONLY), EACCES);
    FAILS(readlink("/proc/self/fd/0", bytes, sizeof bytes), EACCES);
    CHECK(!pipe(ends) && syscall(SYS_sendfile, ends[1], 0, NULL, 1) == -1 && !count_names("/dev/shm"));
    cannot_change_the_object();

    int watcher = inotify_init1(IN_NONBLOCK);
    CHECK(inotify_add_watch(watcher, "/dev/shm", IN_CREATE | IN_MODIFY) > 0);
    ready();
    while (access("/tmp/done", F_OK))
        sched_yield();
    FAILS(read(watcher, bytes, sizeof bytes), EAGAIN);
}

ROLE(is_let_into_the_object)
{
    role_answer_in_shared_memory(NULL);
    CHECK(count_names("/dev/shm") == 1);
    cannot_change_the_object();
}

SANDBOX_CASE(shared_memory_has_an_access_list, "signatures")
{
    unsigned char key_id[32];
    int ends[2], fd = shm_open("/object", O_RDWR | O_CREAT, 0666);
    CHECK(!ftruncate(fd, PAGE) && !pipe(ends));
    char *shared = strcpy(attach(fd), "asked");
    pid_t pid = start_as("/bin/stranger", "is_shut_out_of_the_object", NULL, fd, ends[1]);
    CHECK(!close(ends[1]) && holds(ends[0], "!"));
    write_file("/dev/shm/secret name", "x"), write_file("/tmp/done", "");
    CHECK(!finish(pid) && read(open("/bin/stranger.id", O_RDONLY), key_id, 32) == 32);
    FAILS(occlum_shm_allow(open("/tmp/done", O_RDONLY), key_id), EINVAL);
    CHECK(!occlum_shm_allow(fd, key_id));
    CHECK(!finish(start_as("/bin/stranger", "is_let_into_the_object", NULL, fd, 1)) && !strcmp(shared, "answered"));
}
#endif

/* ---- Limits ------------------------------------------------------------------------------------ */

static long room(void)
{
    struct statvfs space;
    CHECK(!statvfs("/tmp", &space));
    return space.f_bavail * space.f_frsize;
}

static long fill(int fd)
{
    enum { SIZE = 100000 };
    char *bytes = map(SIZE);
    long total = 0;
    for (long done; (done = write(fd, bytes, SIZE)) > 0;)
        total += done;
    CHECK(errno == ENOSPC && room() < 2 * PAGE && pwrite(fd, bytes, PAGE, 0) == PAGE);
    return total;
}

ROLE(leave_a_full_file) { fill(create("/tmp/full")); }

/* Prints how many MiB fit. */
ROLE(exhaust_memory_with_files)
{
    char path[32];
    int fd = create("/tmp/first");
    const long before = room(), fitted = fill(fd);
    CHECK(!ftruncate(fd, 0) && room() == before);

    CHECK(!run("leave_a_full_file", NULL));
    FAILS(fallocate(fd, 0, 0, fitted / 2), ENOSPC);
    CHECK(!unlink("/tmp/full") && !fallocate(fd, 0, 0, fitted / 2) && !ftruncate(fd, 0));

    /* Holes cost nothing until a mapping could fill them, and one page keeps the whole file. */
    int sparse = memfd_create("", 0);
    CHECK(!ftruncate(sparse, 2 * fitted) && room() > before - MIB);
    FAILS(attach(sparse), ENOMEM);
    CHECK(!ftruncate(sparse, fitted / 2));
    char *page = attach(sparse);
    FAILS(ftruncate(sparse, 2 * fitted), ENOSPC);
    CHECK(page != MAP_FAILED && !close(sparse) && room() <= before - fitted / 2 + MIB);
    CHECK(!munmap(page, PAGE) && room() > before - MIB);

    int count = 0;
    while (sprintf(path, "/dev/shm/%d", count), !mkdir(path, 0700))
        count++;
    CHECK(errno == ENOSPC && count > 1000);
    while (count--)
        CHECK((sprintf(path, "/dev/shm/%d", count), !rmdir(path)));
    CHECK(room() > before - MIB);
    printf("%ld", fitted / MIB);
}

/* Leaves a tree that is deeper than any path, and files in each place. */
ROLE(leave_much_in_memory)
{
    CHECK(!count_names("/tmp") && !count_names("/dev/shm") && !mkdir("/tmp/a", 0700));
    for (int i = 0; i < 20000; i++)
        CHECK(!mkdir("/tmp/b", 0700) && !rename("/tmp/a", "/tmp/b/a") && !rename("/tmp/b", "/tmp/a"));
    write_file("/tmp/file", "text"), write_file("/dev/shm/file", "text");
    CHECK(!flock(open("/tmp", O_RDONLY), LOCK_EX | LOCK_NB));
    char pid[16];
    int others = 0;
    for (int i = 1; i < 10; i++)
        others += i != getpid() && (sprintf(pid, "/proc/%d", i), !access(pid, F_OK));
    CHECK(!others);
    ready();
    read(0, pid, 1);
}
