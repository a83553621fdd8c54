/* /proc, /dev/fd and the other files that are built in. */
#include "cases.h"

#include <dirent.h>
#include <grp.h>
#include <limits.h>
#include <pwd.h>
#include <stdarg.h>
#include <sys/eventfd.h>
#include <sys/sysinfo.h>

static char *path_of(const char *format, ...)
{
    static char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsprintf(path, format, arguments);
    va_end(arguments);
    return path;
}

static size_t text_size;

static char *text_at(const char *path)
{
    static char *text;
    text = text ?: map(4 << 20);
    int fd = open(path, O_RDONLY);
    long got;
    for (text_size = 0; (got = read(fd, text + text_size, 100)) > 0;)
        text_size += got;
    CHECK(!got && !close(fd));
    text[text_size] = 0;
    return text;
}

static char *target_of(const char *path)
{
    static char target[PATH_MAX];
    long length = readlink(path, target, sizeof target - 1);
    target[length < 0 ? 0 : length] = 0;
    return target;
}

static long field(const char *path, const char *label)
{
    const char *line = strstr(text_at(path), label);
    CHECK(line);
    return atol(line + strlen(label));
}

static int lists(const char *path, int number)
{
    int found = 0;
    DIR *directory = opendir(path);
    for (struct dirent *entry; (entry = readdir(directory));)
        found += !strcmp(entry->d_name, path_of("%d", number));
    return closedir(directory), found;
}

#define FD(fd) path_of("/proc/self/fd/%d", fd)

ROLE(wait_to_be_seen)
{
    ready();
    for (;;)
        pause();
}

CASE(proc_describes_a_process)
{
    static const char arguments[] = "cases\0wait_to_be_seen\0two words";
    int pid, parent, group, threads, fields = 1;
    char state, name[32];
    pid_t child = start_and_hear("wait_to_be_seen", "two words");
    CHECK(atoi(target_of("/proc/self")) == getpid() && lists("/proc", child) == 1 && lists("/proc", getpid()) == 1);
    CHECK(!memcmp(text_at(path_of("/proc/%d/cmdline", child)), arguments, sizeof arguments) && text_size == sizeof arguments);
    CHECK(!strcmp(text_at(path_of("/proc/%d/comm", child)), "cases\n"));
    CHECK(!strcmp(target_of(path_of("/proc/%d/exe", child)), "/bin/cases"));
    char *line = text_at(path_of("/proc/%d/stat", child));
    CHECK(sscanf(line, "%d %s %c %d %d %*d %*d %*d %*u %*u %*u %*u %*u %*u %*u %*d %*d %*d %*d %d", &pid, name,
                 &state, &parent, &group, &threads) == 6);
    CHECK(pid == child && !strcmp(name, "(cases)") && parent == getpid() && threads == 1);
    while ((line = strchr(line + 1, ' ')))
        fields++;
    CHECK(fields == 52 && field(path_of("/proc/%d/status", child), "\nPPid:") == getpid());
    CHECK(field("/proc/self/status", "\nUid:") == getuid() && field("/proc/self/status", "\nVmRSS:") > 0);
    CHECK(lists(path_of("/proc/%d/task", child), child) && field("/proc/thread-self/status", "\nPid:") == getpid());

    int held = open(path_of("/proc/%d/stat", child), O_RDONLY);
    CHECK(read(held, name, 8) == 8 && !kill(child, SIGKILL) && !waitid(P_PID, child, &(siginfo_t){0}, WEXITED | WNOWAIT));
    CHECK(strstr(text_at(path_of("/proc/%d/stat", child)), "(cases) Z ") && finish(child) == -SIGKILL);
    FAILS(access(path_of("/proc/%d", child), F_OK), ENOENT);
    FAILS(pread(held, name, 8, 0), ESRCH);
    FAILS(access(path_of("/proc/0%d", getpid()), F_OK), ENOENT);
}

/* Gives the line that covers the address, from its permissions on. */
static char *mapping_of(const void *address)
{
    for (char *line = strtok(text_at("/proc/self/maps"), "\n"); line; line = strtok(NULL, "\n"))
        if (strtoul(line, &line, 16) <= (uintptr_t)address && (uintptr_t)address < strtoul(line + 1, &line, 16))
            return line + 1;
    return "";
}

CASE(maps_covers_the_programs_own_pointers)
{
    int fd = open("/tmp/mapped", O_RDWR | O_CREAT, 0600);
    char *zeros = map(3 * PAGE), *file = mmap(0, PAGE, PROT_READ, MAP_SHARED, fd, 2 * PAGE);
    CHECK(!munmap(zeros + PAGE, PAGE) && !strncmp(mapping_of(zeros), "rw-p", 4) && !*mapping_of(zeros + PAGE));
    CHECK(!strncmp(mapping_of(file), "r--s 00002000", 13) && strstr(mapping_of(file), " /tmp/mapped"));
    CHECK(strstr(mapping_of(&fd), " [stack]") && !strncmp(mapping_of(mapping_of), "r-xp", 4));
}

CASE(proc_describes_a_machine)
{
    struct sysinfo machine;
    double up;
    int processors = 0;
    CHECK(!sysinfo(&machine) && field("/proc/meminfo", "MemTotal:") == machine.totalram * machine.mem_unit >> 10);
    CHECK(field("/proc/meminfo", "MemAvailable:") > 0 && field("/proc/stat", "\nbtime") > 0);
    CHECK(sscanf(text_at("/proc/uptime"), "%lf %*f", &up) == 1 && up >= machine.uptime - 1);
    CHECK(sscanf(text_at("/proc/loadavg"), "%*f %*f %*f %*d/%d", &processors) == 1 && processors > 0);
    processors = 0;
    for (char *at = text_at("/proc/cpuinfo"); (at = strstr(at, "processor\t:")); at++)
        processors++;
    CHECK(processors >= sysconf(_SC_NPROCESSORS_ONLN) && strstr(text_at("/proc/mounts"), " /tmp tmpfs rw"));
}

CASE(a_descriptor_is_opened_again_by_its_link)
{
    struct stat by_link, by_fd;
    int ends[2];
    for (int i = 0; i < 2; i++) {
        const char *path = i ? "/tmp/file" : "/work/file";
        int fd = open(path, O_RDWR | O_CREAT, 0600);
        CHECK(write(fd, "text", 4) == 4 && !strcmp(target_of(FD(fd)), path) && !unlink(path));
        CHECK(strstr(target_of(FD(fd)), "file (deleted)") && holds(open(FD(fd), O_RDONLY), "text"));
        CHECK(!stat(path_of("/dev/fd/%d", fd), &by_link) && !fstat(fd, &by_fd) && by_link.st_ino == by_fd.st_ino);
        CHECK(open(FD(fd), O_WRONLY | O_TRUNC) > 0 && lseek(fd, 0, SEEK_CUR) == 4 && !lseek(fd, 0, SEEK_END));
        FAILS(open(FD(fd), O_RDONLY | O_NOFOLLOW), ELOOP);
        FAILS(open(path_of("/dev/fd/%d/", fd), O_RDONLY), ENOTDIR);
        FAILS(open(path_of("/dev/fd/%d/..", fd), O_RDONLY), ENOTDIR);
        CHECK(lists("/dev/fd", fd) && !close(fd));
        FAILS(open(FD(fd), O_RDONLY), ENOENT);
    }
    CHECK(!mkdir("/tmp/a", 0700) && !chdir("/tmp/a"));
    int directory = open(".", O_RDONLY);
    CHECK(!rename("/tmp/a", "/tmp/b") && !strcmp(target_of(FD(directory)), "/tmp/b"));
    write_file(path_of("/dev/fd/%d/inside", directory), "found");
    CHECK(!strcmp(text_at("/proc/self/cwd/../b/inside"), "found") && !strcmp(text_at("/proc/self/root/ro/text"), "fixed"));

    CHECK(!pipe(ends) && dup2(ends[0], 0) == 0 && dup2(ends[1], 1) == 1 && !strncmp(target_of(FD(0)), "pipe:[", 6));
    write_file("/dev/stdout", "through");
    CHECK(holds(open("/dev/stdin", O_RDONLY), "through") && !strcmp(target_of("/dev/stderr"), "/proc/self/fd/2"));
    CHECK(!strcmp(target_of(FD(eventfd(0, 0))), "anon_inode:[eventfd]"));
    FAILS(write(open("/dev/full", O_WRONLY), "x", 1), ENOSPC);
}

ROLE(start_itself_again)
{
    CHECK(finish(start_as("/proc/self/exe", "exit_with", "3", 0, 1)) == 3);
    if (argument)
        execl("/proc/self/exe", "cases", "start_itself_again", NULL), CHECK(0);
}

CASE(a_program_starts_itself_through_proc)
{
    char magic[4];
    CHECK(read(open("/proc/self/exe", O_RDONLY), magic, 4) == 4 && !memcmp(magic, "\177ELF", 4));
    CHECK(!run("start_itself_again", "and exec"));
    role_start_itself_again("and exec");
}

SANDBOX_CASE(a_link_to_a_descriptor_gains_no_right, "Linux goes by the file's mode")
{
    int ends[2];
    write_file("/work/file", "kept"), write_file("/tmp/file", "kept");
    CHECK(!pipe(ends));
    const int readers[] = {open("/work/file", O_RDONLY), open("/tmp/file", O_RDONLY), open("/ro/text", O_RDONLY),
                           open("/proc/self/exe", O_RDONLY), open("/etc/passwd", O_RDONLY), ends[0], 0};
    const int writers[] = {open("/work/file", O_WRONLY), open("/tmp/file", O_WRONLY), ends[1], 1};
    const int paths[] = {open("/work/file", O_PATH), open("/tmp/file", O_PATH), open("/work/fifo", O_PATH)};
    for (int i = 0; i < 7; i++) {
        FAILS(open(FD(readers[i]), O_WRONLY), EACCES);
        FAILS(open(FD(readers[i]), O_RDONLY | O_TRUNC), EACCES);
        FAILS(truncate(FD(readers[i]), 0), i < 5 ? EACCES : EINVAL);
        FAILS(access(FD(readers[i]), W_OK), EACCES);
        CHECK(linkat(AT_FDCWD, FD(readers[i]), AT_FDCWD, "/work/new", AT_SYMLINK_FOLLOW) == -1);
    }
    for (int i = 0; i < 4; i++)
        FAILS(open(FD(writers[i]), O_RDONLY), EACCES);
    for (int i = 0; i < 3; i++)
        FAILS(open(FD(paths[i]), O_RDONLY), EACCES);
    FAILS(open("/proc/self/exe", O_RDWR), EACCES);
    FAILS(chmod("/proc/self/exe", 0), EROFS);
    FAILS(chmod(FD(readers[2]), 0), EROFS);
    FAILS(fchmod(open(FD(readers[2]), O_RDONLY), 0), EROFS);
    FAILS(chmod("/dev/stdout", 0), EROFS);
    FAILS(truncate("/dev/stdout", 0), EINVAL);
    FAILS(open(path_of("/dev/fd/%d/../secret", open("/work", O_RDONLY)), O_RDONLY), ENOENT);
    FAILS(open(path_of("/dev/fd/%d/new", open("/ro", O_RDONLY)), O_CREAT, 0600), EROFS);
    FAILS(open("/proc/self/root/../secret", O_RDONLY), ENOENT);
    CHECK(!strcmp(text_at("/work/file"), "kept") && !strcmp(text_at("/tmp/file"), "kept"));
}

/* It inherits /proc/PID, its fd and cmdline, /proc, and a maps of which the parent has read a byte. */
ROLE(see_nothing_of_the_parent)
{
    char bytes[1024];
    const int parent = getppid(), first = atoi(argument);
    CHECK(!lists("/proc", parent) && lists("/proc", getpid()) && field("/proc/loadavg", "/") == 1);
    FAILS(access(path_of("/proc/%d", parent), F_OK), ENOENT);
    FAILS(open(path_of("/proc/self/task/%d/stat", parent), O_RDONLY), ENOENT);
    FAILS(openat(first, "cmdline", O_RDONLY), ENOENT);
    FAILS(openat(first + 1, "0", O_RDONLY), ENOENT);
    FAILS(pread(first + 2, bytes, sizeof bytes, 0), ESRCH);
    FAILS(read(first + 4, bytes, sizeof bytes), EACCES);
    CHECK(syscall(SYS_getdents64, first + 1, bytes, sizeof bytes) == 48); /* the dots */
    DIR *root = fdopendir(first + 3);
    for (struct dirent *entry; (entry = readdir(root));)
        CHECK(atoi(entry->d_name) != parent);
    role_wait_to_be_seen(NULL);
}

SANDBOX_CASE(proc_gives_nothing_of_a_stranger, "signatures")
{
    int ends[2], first = open("/proc/self", O_RDONLY);
    open("/proc/self/fd", O_RDONLY), open("/proc/self/cmdline", O_RDONLY), open("/proc", O_RDONLY);
    CHECK(read(open("/proc/self/maps", O_RDONLY), ends, 1) == 1 && !pipe(ends));
    pid_t stranger = start_as("/bin/stranger", "see_nothing_of_the_parent", path_of("%d", first), 0, ends[1]);
    CHECK(!close(ends[1]) && holds(ends[0], "!") && !lists("/proc", stranger));
    FAILS(open(path_of("/proc/%d/stat", stranger), O_RDONLY), ENOENT);

    /* Even among those that see each other, memory and descriptors are each one's own. */
    pid_t child = start_and_hear("wait_to_be_seen", NULL);
    const char *private[] = {"maps", "fd", "fd/0", "cwd", "cwd/ro"}, *absent[] = {"mem", "environ", "pagemap"};
    for (int i = 0; i < 5; i++)
        FAILS(open(path_of("/proc/%d/%s", child, private[i]), O_RDONLY), EACCES);
    for (int i = 0; i < 3; i++)
        FAILS(open(path_of("/proc/self/%s", absent[i]), O_RDONLY), ENOENT);
    FAILS(open("/proc/self/comm", O_WRONLY), EROFS);
    CHECK(read(first + 4, ends, 1) == 1); /* the stranger's failure was its own */
}

static void print_tree(const char *directory)
{
    struct dirent **entries;
    for (int count = scandir(directory, &entries, NULL, alphasort); count-- > 0;) {
        char path[200];
        const struct dirent *entry = entries[count];
        sprintf(path, "%s/%.50s", directory, entry->d_name);
        if (entry->d_type == DT_DIR && entry->d_name[0] != '.')
            print_tree(path);
        else if (entry->d_type != DT_DIR)
            printf("== %s %s\n", path, target_of(path));
        if (entry->d_type == DT_REG)
            for (char *text = text_at(path), *end = text + text_size; text < end; text++)
                putchar(*text);
    }
}

ROLE(print_all_of_proc)
{
    CHECK(mmap(0, PAGE, PROT_READ, MAP_PRIVATE, open("/ro/text", O_RDONLY), 0) != MAP_FAILED && !chdir("/work"));
    print_tree("/proc");
}

SANDBOX_CASE(etc_names_the_user_and_localhost, "Linux has the host's files")
{
    struct stat status;
    CHECK(getpwuid(getuid()) && getgrgid(getgid()) && !getpwnam("root")->pw_uid);
    CHECK(getpwnam("nobody")->pw_uid == 65534 && getgrnam("nogroup")->gr_gid == 65534 && getgrnam("nobody"));
    CHECK(strstr(text_at("/etc/hosts"), "127.0.0.1 localhost") && !stat("/etc/hosts", &status) && status.st_size == text_size);
    FAILS(open("/etc/passwd", O_WRONLY), EROFS);
}
