/*
 * Keeps a process in step with the folder that `occlum-load --patches` grants.
 *
 * A thread looks ten times a second, by stat. inotify would need a descriptor that no program
 * closes, and a runtime has too few of those for a server's workers.
 */
#include "patches.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>

#define FOLDER "/.occlum/patches"

static const struct timespec interval = {.tv_nsec = 100 * 1000 * 1000};

struct version {
    long long inode, size, modified, changed;
};

struct file {
    struct file *next; /* by name */
    struct version seen, tried;
    struct occlum_patch *patch; /* what is applied under this name, perhaps an earlier version */
    enum { NEW, APPLIED, REFUSED, FOREIGN, DUPLICATE } state;
    char name[NAME_MAX + 1], why[400];
};

static struct file *files;
static struct version folder_seen;
static int listings_due;
static bool has_news;
static char report[REPORT_SIZE];

/* 0, or an errno. */
static int look_at(const char *path, mode_t kind, struct version *version)
{
    struct stat now;
    if (stat(path, &now))
        return errno;
    *version = (struct version){(long long)now.st_ino, now.st_size,
                                now.st_mtim.tv_sec * 1000000000LL + now.st_mtim.tv_nsec,
                                now.st_ctim.tv_sec * 1000000000LL + now.st_ctim.tv_nsec};
    return (now.st_mode & S_IFMT) == kind ? 0 : ENOENT;
}

static bool same(const struct version *a, const struct version *b)
{
    return !memcmp(a, b, sizeof *a);
}

static void make_plain(char *text)
{
    for (; *text; text++)
        *text = (unsigned char)*text < ' ' || *text == 0x7f ? '?' : *text;
}

/* By one write, and not through the program's stderr, whose lock it may hold. */
static void say(const char *what, const char *name, const char *why)
{
    char line[1024];
    snprintf(line, sizeof line - 1, "occlum-patch: process %d: %s %s%s%s", getpid(), what, name,
             *why ? ": " : "", why);
    char *end = line;
    for (; *end; end++)
        *end = *end >= ' ' && *end < 0x7f ? *end : '?';
    *end++ = '\n';
    write(STDERR_FILENO, line, (size_t)(end - line));
}

static bool add_name(const char *name)
{
    struct file **at = &files, *file;
    while (*at && strcmp((*at)->name, name) < 0)
        at = &(*at)->next;
    if (*at && !strcmp((*at)->name, name))
        return true;
    if (!(file = calloc(1, sizeof *file)))
        return false;
    strlcpy(file->name, name, sizeof file->name);
    file->next = *at;
    *at = file;
    return true;
}

/* Twice after each change, since another within one tick of the clock leaves the same times. */
static void find_names(void)
{
    struct version now;
    if (!look_at(FOLDER, S_IFDIR, &now) && !same(&now, &folder_seen)) {
        folder_seen = now;
        listings_due = 2;
    }
    /* opendir would call the program's malloc, whose lock a fork may hold as it waits for ours. */
    const int fd = listings_due ? open(FOLDER, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (fd < 0)
        return;
    struct dirent entries[8];
    bool is_whole = true;
    int size;
    while ((size = getdents(fd, entries, sizeof entries)) > 0)
        for (int at = 0; at < size;) {
            const struct dirent *entry = (void *)((char *)entries + at);
            is_whole &= entry->d_name[0] == '.' || add_name(entry->d_name);
            at += entry->d_reclen;
        }
    close(fd);
    listings_due -= is_whole && !size;
}

/* Puts `in`, or nothing, in the place of the file's patch. */
static bool replace(struct file *file, struct occlum_patch *in)
{
    if (in)
        in->file = file->name;
    const bool done = __patch_switch(in, file->patch);
    struct occlum_patch *out = done ? file->patch : in;
    if (out)
        out->file = NULL;
    if (!done)
        return false;
    file->patch = in;
    for (struct file *other = files; out && other; other = other->next)
        if (other->state == DUPLICATE)
            other->tried = (struct version){0};
    return true;
}

static void try_file(struct file *file, const char *path)
{
    bool is_foreign;
    struct occlum_patch *patch = __patch_load(path, file->name, &is_foreign);
    const char *why = "";
    file->tried = file->seen;
    file->state = APPLIED;
    if (!patch) {
        const size_t length = strlen(file->name);
        why = dlerror();
        why += !strncmp(why, file->name, length) && why[length] == ':' ? length + 2 : 0;
        file->state = is_foreign ? FOREIGN : REFUSED;
    } else if (patch != file->patch && patch->is_applied) {
        why = APPLIED_ALREADY;
        file->state = DUPLICATE;
    } else if (patch != file->patch && !replace(file, patch)) {
        why = "out of memory";
        file->state = REFUSED;
    }
    snprintf(file->why, sizeof file->why, "%s%s", why,
             *why && file->patch ? "; its earlier version stays applied" : "");
    make_plain(file->why);
    say(*why ? "refused" : "applied", file->name, file->why);
    has_news = true;
}

/* Whether the file is still there. One that is being written is left until it stops changing. */
static bool follow(struct file *file, bool at_once)
{
    char path[sizeof FOLDER + sizeof file->name];
    snprintf(path, sizeof path, FOLDER "/%s", file->name);
    struct version now;
    const int error = look_at(path, S_IFREG, &now);
    if (error == ENOENT) {
        if (file->patch) {
            if (!replace(file, NULL))
                return true;
            say("reverted", file->name, "");
        }
        has_news = true;
        return false;
    }
    if (error)
        return true;
    const bool is_at_rest = at_once || same(&now, &file->seen);
    file->seen = now;
    if (is_at_rest && !same(&now, &file->tried))
        try_file(file, path);
    return true;
}

/* docs/patches.md has the format. */
static void write_report(void)
{
    static const char *const states[] = {"", "applied", "refused", "foreign", "refused"};
    char name[NAME_MAX + 1];
    strlcpy(name, program_invocation_short_name, sizeof name);
    make_plain(name);
    size_t used = (size_t)sprintf(report, "occlum-patches-1\t%d\t%s", getpid(), name);
    for (const struct file *file = files; file && used < sizeof report; file = file->next) {
        strlcpy(name, file->name, sizeof name);
        make_plain(name);
        if (file->state != NEW)
            used += (size_t)snprintf(report + used, sizeof report - used,
                                     "\n%s\t%lld\t%lld\t%s\t%s", states[file->state],
                                     file->tried.size, file->tried.modified, name, file->why);
    }
}

static void look(bool at_once)
{
    const int cancellation = __patch_lock();
    find_names();
    for (struct file **at = &files, *file; (file = *at);)
        if (follow(file, at_once)) {
            at = &file->next;
        } else {
            *at = file->next;
            free(file);
        }
    if (has_news)
        write_report();
    __patch_report(report, has_news);
    has_news = false;
    __patch_unlock(cancellation);
}

/* It ends when it is the last thread, so that the process does. */
static void *watch(void *unused)
{
    while (libc.threads_minus_1) {
        look(false);
        nanosleep(&interval, NULL);
    }
    return unused;
}

static void start_thread(void)
{
    sigset_t all, old;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &old);
    const int error = pthread_create(&thread, NULL, watch, NULL);
    pthread_sigmask(SIG_SETMASK, &old, NULL);
    if (error)
        say("cannot watch", "for patches", strerror(error));
    else
        pthread_detach(thread);
}

static void after_fork(void)
{
    has_news = true;
    __patch_report_after_fork();
    start_thread();
}

void __patch_watch(void)
{
    if (access(FOLDER, F_OK))
        return;
    has_news = true;
    look(true);
    pthread_atfork(NULL, NULL, after_fork);
    start_thread();
}
