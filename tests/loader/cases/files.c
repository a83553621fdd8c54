#include "cases.h"

#include <dirent.h>
#include <limits.h>

static char *listing(const char *path)
{
    static char text[256];
    struct dirent **entries;
    int count = scandir(path, &entries, NULL, alphasort);
    text[0] = 0;
    for (int i = 0; i < count; i++)
        if (entries[i]->d_name[0] != '.')
            strcat(strcat(text, entries[i]->d_name), " ");
    return text;
}

ROLE(list) { fputs(listing(argument), stdout); }

ROLE(cat)
{
    FILE *file = fopen(argument, "r");
    if (!file)
        exit(errno);
    for (int c; (c = getc(file)) != EOF;)
        putchar(c);
}

CASE(files_and_directories_work)
{
    char path[PATH_MAX];
    struct stat status;
    CHECK(!mkdir("/work/a/", 0777) && !chdir("/work/a") && !strcmp(getcwd(path, 100), "/work/a"));
    write_file("one", "0123456789");
    CHECK(!rename("one", "../two") && !link("../two", "three") && !symlink("../two", "four"));
    CHECK(!truncate("four", 4) && holds(open("three", O_RDONLY), "0123"));
    CHECK(!chmod("four", 06750) && !stat("four", &status) && (status.st_mode & 07777) == (ON_LINUX ? 06750 : 0750));
    CHECK(!lstat("four", &status) && S_ISLNK(status.st_mode) && readlink("four", path, 99) == 6);
    CHECK(!strcmp(realpath("./four", path), "/work/two") && !strcmp(listing("."), "four three "));
    int directory = open("..", O_RDONLY | O_DIRECTORY), fd = openat(directory, "two", O_RDWR);
    CHECK(pwrite(fd, "x", 1, 1) == 1 && !ftruncate(fd, 3) && !fsync(fd) && holds(fd, "0x2"));
    FAILS(open("four", O_RDONLY | O_NOFOLLOW), ELOOP);
    FAILS(open("three/", O_RDONLY), ENOTDIR);
    FAILS(open("three/..", O_RDONLY), ENOTDIR);
    FAILS(open("missing/../three", O_RDONLY), ENOENT);
    FAILS(open("three", O_CREAT | O_EXCL, 0), EEXIST);
    FAILS(rmdir("/work/a"), ENOTEMPTY);
    CHECK(!unlink("three") && !unlink("four") && !fchdir(directory) && !rmdir("a"));
}

SANDBOX_CASE(only_the_grants_and_what_is_built_in_exist, "confinement")
{
    uint64_t words[2] = {1, 1};
    CHECK(!strcmp(listing("/"), "bin dev etc proc ro tmp work ") && !strcmp(listing("/tmp"), ""));
    FAILS(access("/etc/shadow", F_OK), ENOENT);
    FAILS(access("/dev/mem", F_OK), ENOENT);
    FAILS(open("/proc/self/mem", O_RDONLY), ENOENT);
    FAILS(mkdir("/work", 0777), EEXIST);
    FAILS(mkdir("/dev", 0777), EEXIST);
    FAILS(unlink("/dev/null"), EROFS);
    CHECK(read(open("/dev/zero", O_RDONLY), words, 16) == 16 && !words[0] && !words[1]);
    CHECK(read(open("/dev/urandom", O_RDONLY), words, 16) == 16 && words[0] != words[1]);
    write_file("/dev/null", "gone");
    CHECK(holds(open("/dev/null", O_RDONLY), "") && !environ[0]);
}

/* The host has a file `secret` beside the granted directory, and links to it inside. */
SANDBOX_CASE(dots_and_links_do_not_leave_a_grant, "confinement")
{
    CHECK(!chdir("/work") && !symlink("..", "up") && !symlink("loop", "loop"));
    const char *paths[] = {"../secret", "/work/../../secret", "up/secret", "relative", "absolute"};
    for (int i = 0; i < 5; i++) {
        FAILS(open(paths[i], O_RDONLY), ENOENT);
        FAILS(open(paths[i], O_WRONLY | O_CREAT, 0666), ENOENT);
        FAILS(chmod(paths[i], 0), ENOENT);
        FAILS(linkat(AT_FDCWD, paths[i], AT_FDCWD, "hard", AT_SYMLINK_FOLLOW), ENOENT);
    }
    FAILS(openat(open("/work", O_RDONLY), "../secret", O_RDONLY), ENOENT);
    FAILS(open("loop", O_RDONLY), ELOOP);
    CHECK(holds(open("up/ro/text", O_RDONLY), "fixed"));
}

static volatile int racing = 1;
static void *swap_names(void *unused)
{
    while (racing) {
        rename("/work/d", "/work/x"), rename("/work/x", "/work/d");
        rename("/work/up", "/work/x"), rename("/work/x", "/work/up");
        rename("/work/d/e", "/work/e"), rename("/work/e", "/work/d/e");
    }
    return unused;
}

CASE(races_do_not_leave_a_grant)
{
    CHECK(!mkdir("/work/d", 0777) && !mkdir("/work/d/e", 0777) && !symlink("..", "/work/up"));
    pthread_t racer = in_thread(swap_names, NULL);
    for (int i = 0; i < 3000; i++)
        CHECK(open("/work/x/secret", O_RDONLY) < 0 && open("/work/d/e/../../secret", O_RDONLY) < 0);
    racing = 0;
    join(racer);
}

CASE(a_read_only_grant_cannot_be_changed)
{
    int fd = open("/ro/text", O_RDONLY);
    FAILS(open("/ro/text", O_WRONLY), EROFS);
    FAILS(open("/ro/text", O_RDONLY | O_TRUNC), EROFS);
    FAILS(open("/ro/new", O_RDONLY | O_CREAT, 0666), EROFS);
    FAILS(access("/ro/text", W_OK), EROFS);
    FAILS(unlink("/ro/text"), EROFS);
    FAILS(mkdir("/ro/new", 0777), EROFS);
    FAILS(symlink("text", "/ro/new"), EROFS);
    FAILS(rename("/ro/text", "/work/text"), ON_LINUX ? EXDEV : EROFS);
    FAILS(link("/ro/text", "/work/text"), ON_LINUX ? EXDEV : EROFS);
    FAILS(chmod("/ro/text", 0), EROFS);
    FAILS(fchmod(fd, 0), EROFS);
    FAILS(futimens(fd, NULL), EROFS);
    FAILS(mmap(NULL, PAGE, RW, MAP_SHARED, fd, 0), EACCES);
    FAILS(mprotect(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 0), PAGE, RW), EACCES);
    CHECK(!symlink("/ro/text", "/work/text") && holds(fd, "fixed"));
    FAILS(truncate("/work/text", 0), EROFS);
}

static int lock(int fd, int command, short type) { return fcntl(fd, command, &(struct flock){type}); }
ROLE(try_lock) { exit(lock(open("/work/db", O_RDWR), F_SETLK, F_WRLCK) ? errno : 0); }
ROLE(hold_lock) { CHECK(!lock(open("/work/db", O_RDWR), F_SETLK, F_WRLCK)), ready(), pause(); }

CASE(record_locks_belong_to_processes)
{
    int first = open("/work/db", O_RDWR | O_CREAT, 0666), second = open("/work/db", O_RDWR);
    CHECK(!lock(first, F_SETLK, F_RDLCK) && !lock(second, F_SETLK, F_WRLCK));
    CHECK(run("try_lock", NULL) == EAGAIN);
    CHECK(!close(first) && run("try_lock", NULL) == 0);
    pid_t holder = start_and_hear("hold_lock", NULL);
    FAILS(lock(second, F_SETLK, F_RDLCK), EAGAIN);
    CHECK(!kill(holder, SIGKILL) && !lock(second, F_SETLKW, F_WRLCK));
}

static int lock_byte(int fd, int command, long byte)
{
    return fcntl(fd, command, &(struct flock){F_WRLCK, SEEK_SET, byte, 1});
}

/* "ab" holds byte a, and wants byte b once its standard input ends. */
ROLE(hold_and_want)
{
    int fd = open("/work/db", O_RDWR);
    CHECK(!lock_byte(fd, F_SETLK, argument[0])), ready();
    CHECK(holds(0, ""));
    exit(lock_byte(fd, F_SETLKW, argument[1]) ? errno : 0);
}

/* Runs one such process for each pair of letters. Returns how many were told of a deadlock. */
static int deadlocks(const char *pairs)
{
    int go[2], heard[2], count = strlen(pairs) / 2, refused = 0;
    pid_t children[8];
    CHECK(!pipe2(go, O_CLOEXEC) && !pipe2(heard, O_CLOEXEC));
    for (int i = 0; i < count; i++) {
        children[i] = start_as("/bin/cases", "hold_and_want", pairs + 2 * i, go[0], heard[1]);
        CHECK(holds(heard[0], "!"));
    }
    close(go[1]);
    for (int i = 0; i < count; i++) {
        int error = finish(children[i]);
        CHECK(!error || error == EDEADLK);
        refused += !!error;
    }
    return refused;
}

CASE(one_process_in_a_ring_of_locks_gets_edeadlk)
{
    write_file("/work/db", "");
    CHECK(deadlocks("abba") == 1 && deadlocks("abbccdda") == 1);
    CHECK(deadlocks("abbccdde") == 0);
}

static void do_nothing(int signal, siginfo_t *info, void *context) {}

CASE(a_lock_names_its_holder_and_a_signal_ends_the_wait_for_it)
{
    struct flock found = {F_RDLCK};
    int fd = open("/work/db", O_RDWR | O_CREAT, 0666);
    pid_t holder = start_and_hear("hold_lock", NULL);
    CHECK(!fcntl(fd, F_GETLK, &found) && found.l_type == F_WRLCK && found.l_pid == holder);
    handle(SIGALRM, do_nothing, 0);
    tick_every(10000);
    FAILS(lock(fd, F_SETLKW, F_RDLCK), EINTR);
    CHECK(!kill(holder, SIGKILL));
}

/* The runtime may open such a file without asking for its numbers. */
CASE(a_file_that_is_only_read_is_still_itself_to_locks)
{
    struct flock shared = {F_RDLCK}, probe = {F_WRLCK};
    write_file("/work/a", ""), write_file("/work/b", "");
    int writer = open("/work/a", O_RDWR);
    CHECK(!fcntl(open("/work/a", O_RDONLY), F_SETLK, &shared) && !close(open("/work/b", O_RDONLY)));
    CHECK(!fcntl(writer, F_OFD_GETLK, &probe) && probe.l_type == F_RDLCK && probe.l_pid == getpid());
    CHECK(!close(open("/work/a", O_RDONLY))); /* which drops the process's locks on it */
    probe = (struct flock){F_WRLCK};
    CHECK(!fcntl(writer, F_OFD_GETLK, &probe) && probe.l_type == F_UNLCK);
}
