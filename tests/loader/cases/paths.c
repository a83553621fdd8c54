/* Directories that move, slashes, inode numbers and modes. test_files.py runs these both ways. */
#include "cases.h"

#include <dirent.h>
#include <ftw.h>
#include <limits.h>

static int exists(const char *path) { return !lstat(path, &(struct stat){0}); }
static int open_directory(const char *path) { return open(path, O_RDONLY | O_DIRECTORY); }

static int is_current(const char *path)
{
    char got[PATH_MAX];
    return getcwd(got, sizeof got) && !strcmp(got, path);
}

static unsigned mode_of(const char *path)
{
    struct stat status;
    CHECK(!stat(path, &status));
    return status.st_mode & 07777;
}

CASE(a_directory_descriptor_follows_a_rename)
{
    char target[8];
    struct stat status;
    CHECK(!chdir("/work") && !mkdir("logs", 0755) && !mkdir("old", 0755));
    write_file("logs/today", "old"), write_file("old/beside", "beside");
    int logs = open_directory("logs");
    CHECK(!rename("logs", "old/logs") && !mkdir("logs", 0755));
    write_file("logs/today", "newer");

    CHECK(holds(openat(logs, "today", O_RDONLY), "old") && holds(openat(logs, "../beside", O_RDONLY), "beside"));
    CHECK(!fchmodat(logs, "today", 0600, 0) && !utimensat(logs, "today", (struct timespec[2]){{5}, {5}}, 0));
    CHECK(!fstatat(logs, "today", &status, 0) && status.st_size == 3 && status.st_mtime == 5);
    CHECK(!mkdirat(logs, "d", 0755) && !symlinkat("today", logs, "s") && !linkat(logs, "today", logs, "h", 0));
    CHECK(readlinkat(logs, "s", target, 8) == 5 && !renameat(logs, "h", logs, "r") && !faccessat(logs, "r", R_OK, 0));
    CHECK(!unlinkat(logs, "today", 0) && !exists("old/logs/today") && exists("old/logs/d"));
    CHECK(mode_of("old/logs/r") == 0600 && mode_of("logs/today") == 0644);
    CHECK(holds(open("logs/today", O_RDONLY), "newer") && !unlink("logs/today") && !rmdir("logs"));

    CHECK(!symlink("old", "logs") && !fchdir(logs) && is_current("/work/old/logs"));
}

ROLE(start_in) { CHECK(is_current(argument) && holds(open("mark", O_RDONLY), "here")); }

CASE(the_current_directory_follows_a_rename)
{
    CHECK(!mkdir("/work/a", 0755) && !mkdir("/work/a/b", 0755) && !chdir("/work/a/b"));
    write_file("mark", "here");
    CHECK(!rename("/work/a", "/work/z (deleted)") && !mkdir("/work/a", 0755) && !mkdir("/work/a/b", 0755));
    CHECK(!run("start_in", "/work/z (deleted)/b") && is_current("/work/z (deleted)/b"));
    CHECK(!chdir("..") && !rename("../z (deleted)", "../y (deleted)") && is_current("/work/y (deleted)"));
    CHECK(exists("b/mark") && holds(open("../../ro/text", O_RDONLY), "fixed"));
}

CASE(a_removed_directory_stays_empty_when_its_name_is_used_again)
{
    struct stat status;
    CHECK(!mkdir("/work/a", 0755) && !mkdir("/work/a/b", 0755) && !chdir("/work/a/b"));
    CHECK(!rmdir("/work/a/b") && !rmdir("/work/a") && !mkdir("/work/a", 0755) && !mkdir("/work/a/b", 0755));
    write_file("/work/a/b/file", "");
    FAILS(unlink("file"), ENOENT);
    FAILS(open("new", O_WRONLY | O_CREAT, 0644), ENOENT);
    FAILS(mkdir("new", 0755), ENOENT);
    FAILS(access("../b", F_OK), ENOENT);
    FAILS(syscall(SYS_getcwd, (char[PATH_MAX]){0}, PATH_MAX), ENOENT);
    CHECK(!stat(".", &status) && !status.st_nlink && !chdir("../..") && is_current("/work"));
}

CASE(a_trailing_slash_never_changes_what_a_link_points_to)
{
    CHECK(!chdir("/work") && !mkdir("directory", 0755) && !mkdir("other", 0755));
    write_file("file", "kept");
    CHECK(!symlink("directory", "to_directory") && !symlink("file", "to_file") && !symlink("none", "to_none"));
    const char *not_directories[] = {"to_directory/", "to_directory//", "to_file/", "to_none/", "file/"};
    for (int i = 0; i < 5; i++) {
        const char *path = not_directories[i];
        FAILS(rmdir(path), ENOTDIR);
        FAILS(unlink(path), ENOTDIR);
        FAILS(rename(path, "new"), ENOTDIR);
        FAILS(rename("other", path), ENOTDIR);
        FAILS(mkdir(path, 0755), EEXIST);
        FAILS(symlink("file", path), EEXIST);
        FAILS(link("file", path), EEXIST);
        FAILS(open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644), EISDIR);
    }
    FAILS(rename("file", "new/"), ENOTDIR);
    FAILS(symlink("file", "new/"), ENOENT);
    FAILS(link("file", "new/"), ENOENT);
    FAILS(unlink("directory/"), EISDIR);
    FAILS(rmdir("to_directory/."), EINVAL);
    FAILS(rename("to_directory/.", "new"), EBUSY);
    CHECK(exists("directory") && !exists("none") && !exists("new") && holds(open("file", O_RDONLY), "kept"));
    CHECK(!rename("other/", "new/") && !rmdir("new//"));
}

CASE(a_trailing_slash_looks_through_a_link_at_a_directory)
{
    struct stat status;
    CHECK(!chdir("/work") && !mkdir("directory", 0755) && !symlink("directory", "link"));
    write_file("file", "");
    CHECK(!symlink("file", "to_file") && !symlink("file/", "to_slash"));
    CHECK(!lstat("link/", &status) && S_ISDIR(status.st_mode) && open("link/", O_RDONLY | O_NOFOLLOW) >= 0);
    FAILS(readlink("link/", (char[9]){0}, 9), EINVAL);
    const char *files[] = {"file/", "file/.", "to_file/", "to_slash", "/dev/null/"};
    for (int i = 0; i < 5; i++) {
        FAILS(stat(files[i], &status), ENOTDIR);
        FAILS(chmod(files[i], 0600), ENOTDIR);
        FAILS(truncate(files[i], 0), ENOTDIR);
        FAILS(access(files[i], F_OK), ENOTDIR);
        FAILS(utimensat(AT_FDCWD, files[i], NULL, 0), ENOTDIR);
    }
}

static struct stat seen[200];
static int seen_count, needles;

static void check_is_new(const struct stat *file)
{
    CHECK(file->st_ino && seen_count < 200);
    for (int i = 0; i < seen_count; i++)
        CHECK(seen[i].st_ino != file->st_ino || seen[i].st_dev != file->st_dev);
    seen[seen_count++] = *file;
}

static int visit(const char *path, const struct stat *file, int kind, struct FTW *place)
{
    check_is_new(file);
    needles += !strcmp(path, "/work/a/needle") || !strcmp(path, "/ro/text") || !strcmp(path, "/dev/null");
    return 0;
}

CASE(every_file_has_an_inode_number_of_its_own)
{
    int fds[6];
    struct stat status;
    CHECK(!mkdir("/work/a", 0755));
    write_file("/work/a/needle", "");
    const char *tops[] = {"/work", "/ro", "/dev"}; /* Linux's /proc is too large */
    for (int i = 0; i < (ON_LINUX ? 3 : 1); i++)
        CHECK(!nftw(ON_LINUX ? tops[i] : "/", visit, 16, FTW_PHYS));
    CHECK(needles == 3);
    CHECK(!pipe(fds) && !pipe(fds + 2) && !socketpair(AF_UNIX, SOCK_STREAM, 0, fds + 4));
    for (int i = 0; i < 6; i += 2)
        CHECK(!fstat(fds[i], &status)), check_is_new(&status);

    const char *made_up[] = {"/", "/dev"};
    for (int i = 0; i < 2; i++) {
        struct stat by_path;
        DIR *directory = opendir(made_up[i]);
        CHECK(!fstat(dirfd(directory), &status) && !stat(made_up[i], &by_path));
        CHECK(status.st_ino == by_path.st_ino && status.st_dev == by_path.st_dev);
        for (struct dirent *entry; (entry = readdir(directory));)
            CHECK(entry->d_ino);
    }
}

ROLE(create_open_to_all) { write_file(argument, ""); }

CASE(only_the_programs_own_umask_applies)
{
    const unsigned masks[] = {0, 002, 027, 077};
    CHECK(!chdir("/work"));
    for (int i = 0; i < 4; i++) {
        umask(masks[i]);
        write_file("file", "");
        CHECK(!mkdir("directory", 01777) && !run("create_open_to_all", "childs"));
        CHECK(mode_of("file") == (0666 & ~masks[i]) && mode_of("childs") == mode_of("file"));
        CHECK(mode_of("directory") == (01777 & ~masks[i]) && umask(0) == masks[i]);
        CHECK(open("file", O_WRONLY | O_CREAT, 0777) >= 0 && mode_of("file") == (0666 & ~masks[i]));
        CHECK(!unlink("file") && !unlink("childs") && !rmdir("directory"));
    }
}

/* ---- For test_files.py, which moves /work/a/b, or all of /work/a, while these wait. ------------ */

static int wait_in_b(void)
{
    int fd = open_directory("/work/a/b");
    CHECK(!fchdir(fd) && !faccessat(fd, "..", F_OK, 0));
    ready();
    CHECK(holds(0, "!"));
    return fd;
}

static void cannot_change(int from, const char *path, int error)
{
    FAILS(openat(from, path, O_WRONLY | O_CREAT | O_TRUNC, 0644), error);
    FAILS(fchmodat(from, path, 0, 0), error);
    FAILS(utimensat(from, path, NULL, 0), error);
    FAILS(unlinkat(from, path, 0), error);
    FAILS(renameat(from, path, AT_FDCWD, "/work/taken"), error);
    FAILS(linkat(from, path, AT_FDCWD, "/work/taken", 0), error);
}

ROLE(moved_out)
{
    const int starts[] = {wait_in_b(), AT_FDCWD};
    const char *paths[] = {".", "..", "../..", "inside", "new", "../secret", "../../secret", "../../work"};
    for (int i = 0; i < 16; i++) {
        int from = starts[i / 8];
        const char *path = paths[i % 8];
        cannot_change(from, path, ENOENT);
        FAILS(openat(from, path, O_RDONLY), ENOENT);
        FAILS(fstatat(from, path, &(struct stat){0}, 0), ENOENT);
        FAILS(mkdirat(from, path, 0755), ENOENT);
        FAILS(symlinkat("x", from, path), ENOENT);
    }
    FAILS(fchdir(starts[0]), ENOENT);
    FAILS(syscall(SYS_getcwd, (char[PATH_MAX]){0}, PATH_MAX), ENOENT);
    CHECK(!chdir("/work") && is_current("/work"));
}

ROLE(moved_to_read_only)
{
    int fd = wait_in_b();
    CHECK(is_current("/ro/b") && holds(openat(fd, "../text", O_RDONLY), "fixed"));
    cannot_change(fd, "inside", EROFS);
    cannot_change(AT_FDCWD, "../text", EROFS);
    FAILS(openat(fd, "../../secret", O_RDONLY), ENOENT);
}

ROLE(moved_within)
{
    int fd = wait_in_b();
    CHECK(is_current("/work/b") && !unlinkat(fd, "inside", 0));
    FAILS(openat(fd, "../../secret", O_RDONLY), ENOENT);
}

/* The host moves it in and out all the time. */
ROLE(moving)
{
    int fd = wait_in_b(), found = 0, lost = 0;
    for (int i = 0; i < 2000 || !found || !lost; i++) {
        FAILS(openat(fd, "../secret", O_RDONLY), ENOENT);
        FAILS(open("../b/../secret", O_RDONLY), ENOENT);
        FAILS(open("/work/a/b/../secret", O_RDONLY), ENOENT);
        faccessat(fd, "inside", F_OK, 0) ? lost++ : found++;
    }
}

/* /work/sub/fixed is a read-only grant inside the writable one. */
ROLE(around_an_inner_grant)
{
    int sub = open_directory("/work/sub");
    FAILS(rename("/work/sub", "/work/moved"), EBUSY);
    FAILS(renameat(sub, "fixed", sub, "moved"), EROFS);
    CHECK(!mkdirat(sub, "d", 0755) && !symlinkat("../fixed", sub, "d/link") && !chdir("/work/sub/d"));
    cannot_change(sub, "fixed/text", EROFS);
    cannot_change(AT_FDCWD, "../fixed/text", EROFS);
    CHECK(!rename("/work/sub/d", "/work/d"));
    cannot_change(AT_FDCWD, "../sub/fixed/text", EROFS);
    CHECK(!rename("/work/d", "/work/sub/e"));
    cannot_change(AT_FDCWD, "link/text", EROFS);
}

CASE(a_name_after_dots_is_not_taken_for_their_directory)
{
    struct stat status;
    CHECK(!mkdir("/work/a", 0777) && !mkdir("/work/a/b", 0777) && !chdir("/work/a/b"));
    write_file("../file", "found");
    CHECK(!stat("../file", &status) && S_ISREG(status.st_mode));
    FAILS(stat("../missing", &status), ENOENT);
    CHECK(!symlink("file", "../link") && holds(open("../link", O_RDWR), "found"));
}

static void *make_for_ever(void *name)
{
    for (;;)
        mkdir(name, 0777);
}

/* In a set-group-ID directory, a new directory's name is given to a file before its mode is set. */
ROLE(race_with_mkdir)
{
    struct stat status;
    umask(0);
    int fd = open("/work/file", O_CREAT | O_RDWR, 0755);
    in_thread(make_for_ever, "/work/new");
    for (int rounds = 0; rounds < 3000;) {
        if (rename("/work/new", "/work/old"))
            continue;
        if (!rename("/work/file", "/work/new"))
            CHECK(!rename("/work/new", "/work/file"));
        CHECK(!rmdir("/work/old") && !fstat(fd, &status) && status.st_mode == (S_IFREG | 0755));
        rounds++;
    }
}

ROLE(read_lock)
{
    CHECK(!fcntl(open(argument, O_RDONLY), F_SETLK, &(struct flock){.l_type = F_RDLCK}));
}
