/* The directories and links of /proc. Nothing is kept: each call looks its process up anew. */
#include "proc/proc.h"

#include "fs/listing.h"
#include "proc/texts.h"

#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum kind {
    ROOT,
    PROCESS,
    THREAD,
    THREADS,
    DESCRIPTORS,
    TEXT,
    SELF,
    THREAD_SELF,
    EXE,
    CWD,
    ROOT_LINK,
    FD
};

#define IN(kind) (1u << (kind))
#define IN_BOTH (IN(PROCESS) | IN(THREAD))

/* The names that are not numbers. */
static const struct item {
    const char *name;
    unsigned directories;
    enum kind kind;
    text_writer *write;
    bool is_private; /* to the process itself */
} items[] = {
    {"self", IN(ROOT), SELF, NULL, false},
    {"thread-self", IN(ROOT), THREAD_SELF, NULL, false},
    {"cpuinfo", IN(ROOT), TEXT, write_cpuinfo, false},
    {"loadavg", IN(ROOT), TEXT, write_loadavg, false},
    {"meminfo", IN(ROOT), TEXT, write_meminfo, false},
    {"stat", IN(ROOT), TEXT, write_machine_stat, false},
    {"uptime", IN(ROOT), TEXT, write_uptime, false},
    {"mounts", IN(ROOT) | IN_BOTH, TEXT, write_mounts, false},
    {"cmdline", IN_BOTH, TEXT, write_cmdline, false},
    {"comm", IN_BOTH, TEXT, write_comm, false},
    {"limits", IN_BOTH, TEXT, write_limits, false},
    {"stat", IN_BOTH, TEXT, write_stat, false},
    {"statm", IN_BOTH, TEXT, write_statm, false},
    {"status", IN_BOTH, TEXT, write_status, false},
    {"maps", IN_BOTH, TEXT, write_maps, true},
    {"exe", IN_BOTH, EXE, NULL, false},
    {"cwd", IN_BOTH, CWD, NULL, true},
    {"root", IN_BOTH, ROOT_LINK, NULL, false},
    {"fd", IN(PROCESS), DESCRIPTORS, NULL, true},
    {"task", IN(PROCESS), THREADS, NULL, false},
};
enum { ITEMS = sizeof items / sizeof *items };

/* A file of /proc, which is also its node and its inode number, less 1. The root is all zeros. */
union file_id {
    struct {
        uint64_t kind : 4, item : 6; /* 1 more than its index, or 0 */
        uint64_t pid : 23, number : 23; /* a thread's or a descriptor's */
    };
    intptr_t node;
};

static unsigned mode_of(union file_id id)
{
    bool is_private = id.item && items[id.item - 1].is_private;
    return id.kind > TEXT
               ? S_IFLNK | 0777
               : (id.kind == TEXT ? S_IFREG | 0444 : S_IFDIR | 0555) & (is_private ? ~077u : ~0u);
}

static union file_id named_in(union file_id directory, size_t index)
{
    directory.kind = items[index].kind & 15;
    directory.item = (index + 1) & 63;
    return directory;
}

static union file_id numbered_in(union file_id directory, int number)
{
    union file_id id = {.node = 0};
    id.kind = directory.kind == ROOT ? PROCESS : directory.kind == THREADS ? THREAD : FD;
    id.pid = directory.kind == ROOT ? (unsigned)number : directory.pid;
    id.number = directory.kind == ROOT ? 0 : (unsigned)number;
    return id;
}

static bool holds_numbers(union file_id directory)
{
    return directory.kind == ROOT || directory.kind == THREADS || directory.kind == DESCRIPTORS;
}

/* A child that is being spawned has the ID 0, and only it sees itself. */
static const struct process *owner_locked(const struct caller *caller, union file_id id)
{
    const struct process *process = id.pid == caller->process->pid
                                        ? caller->process
                                        : find_seen_locked(caller->process, id.pid);
    return process && id.number && id.kind != FD && !thread_find_locked(process, id.number)
               ? NULL
               : process;
}

/* ---- Names ----------------------------------------------------------------------------------- */

/* As Linux, with no sign or leading zero. -1 for anything else. */
static int parse_number(const char *name)
{
    size_t length = strlen(name);
    bool plain =
        length <= 7 && strspn(name, "0123456789") == length && (name[0] != '0' || length == 1);
    unsigned long number = plain ? strtoul(name, NULL, 10) : ULONG_MAX;
    return number < 1 << 23 ? (int)number : -1;
}

static int find_name(union file_id *id, const char *name)
{
    int number = holds_numbers(*id) ? parse_number(name) : -1;
    if (!strcmp(name, "."))
        return 0;
    if (number > 0 || (!number && id->kind != THREADS))
        return *id = numbered_in(*id, number), 0;
    for (size_t i = 0; i < ITEMS; i++)
        if ((items[i].directories & IN(id->kind)) && !strcmp(items[i].name, name))
            return *id = named_in(*id, i), 0;
    return -ENOENT;
}

static bool may_use(const struct caller *caller, union file_id id)
{
    bool is_private = id.kind == FD || (id.item && items[id.item - 1].is_private);
    return !is_private || id.pid == caller->process->pid;
}

/* Finds the file, which exists for this caller. `status` may be NULL. */
static int look_up(struct entry entry, union file_id *id, struct stat *status)
{
    struct process *viewer = entry.caller->process;
    id->node = entry.directory;
    bool in_process = id->kind != ROOT;
    int error = find_name(id, entry.name);
    if (error)
        return error;
    if (status)
        identity_stat((struct identity){entry.mount->identity.device, (uint64_t)id->node + 1},
                      mode_of(*id), status);
    if (!in_process && id->kind != PROCESS)
        return 0;
    runtime_lock(viewer->runtime);
    const struct process *owner = owner_locked(entry.caller, *id);
    if (owner && status) {
        status->st_uid = owner->user.uid.effective;
        status->st_gid = owner->user.gid.effective;
    }
    runtime_unlock(viewer->runtime);
    if (!owner || id->kind != FD)
        return owner ? 0 : -ENOENT;
    return !may_use(entry.caller, *id)                                     ? -EACCES
           : descriptor_next(&viewer->descriptors, id->number) == id->number ? 0
                                                                           : -ENOENT;
}

static int look_up_to_use(struct entry entry, union file_id *id)
{
    int error = look_up(entry, id, NULL);
    return error ? error : may_use(entry.caller, *id) ? 0 : -EACCES;
}

static int proc_stat(struct entry entry, struct stat *status)
{
    return look_up(entry, &(union file_id){.node = 0}, status);
}

static int proc_enter(struct entry entry, intptr_t *node)
{
    union file_id id;
    int error = look_up_to_use(entry, &id);
    *node = id.node;
    return error ? error : id.kind < TEXT ? 0 : -ENOTDIR;
}

/* ---- Links ----------------------------------------------------------------------------------- */

/* Only to a process's own files. */
static int proc_jump(struct entry entry, struct file **file)
{
    struct process *process = entry.caller->process;
    union file_id id;
    int error = look_up_to_use(entry, &id);
    if (error)
        return error;
    if (id.kind == FD)
        return (*file = descriptor_get_any(&process->descriptors, id.number)) ? 0 : -ENOENT;
    if (id.kind != EXE || id.pid != process->pid || !process->exe_file)
        return -EINVAL;
    *file = file_hold(process->exe_file); /* an exec ends other threads before it changes it */
    return 0;
}

static int name_directory(const struct caller *caller, struct file *directory, char name[PATH_MAX])
{
    return fs_canonical((struct path){caller->process->view.mounts, directory, ".", caller}, name);
}

static int name_file(const struct caller *caller, struct file *file, char name[PATH_MAX])
{
    struct stat status;
    if (S_ISDIR(file->mode) && !name_directory(caller, file, name))
        return 0;
    if (!file_allows(file, caller->key))
        return -EACCES;
    int error = file_stat(file, &status);
    if (error)
        return error;
    mutex_lock(&file->mutex);
    if (file->path)
        snprintf(name, PATH_MAX, "%s%s", file->path,
                 !status.st_nlink || S_ISDIR(file->mode) ? " (deleted)" : "");
    else if (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode))
        sprintf(name, "%s:[%lu]", S_ISFIFO(status.st_mode) ? "pipe" : "socket", status.st_ino);
    else
        strcpy(name, file->ops->kind ? file->ops->kind : "anon_inode:[stream]");
    mutex_unlock(&file->mutex);
    return 0;
}

static int name_program(const struct caller *caller, union file_id id, char name[PATH_MAX])
{
    runtime_lock(caller->process->runtime);
    const struct process *owner = owner_locked(caller, id);
    bool known = owner && !owner->zombie && owner->exe && owner->exe[0];
    if (known)
        snprintf(name, PATH_MAX, "%s", owner->exe);
    runtime_unlock(caller->process->runtime);
    return known ? 0 : -ENOENT;
}

static int name_target(const struct caller *caller, union file_id id, char name[PATH_MAX])
{
    struct process *process = caller->process;
    if (id.kind == SELF)
        return sprintf(name, "%d", process->pid), 0;
    if (id.kind == THREAD_SELF)
        return process->pid ? (sprintf(name, "%d/task/%d", process->pid, thread_calling->tid), 0)
                            : -ENOENT;
    if (id.kind == ROOT_LINK)
        return strcpy(name, "/"), 0;
    if (id.kind == EXE)
        return name_program(caller, id, name);
    struct file *file = id.kind == CWD ? view_directory(&process->view)
                                       : descriptor_get_any(&process->descriptors, id.number);
    int error = id.kind == CWD ? name_directory(caller, file, name)
                : file         ? name_file(caller, file, name)
                               : -ENOENT;
    if (file)
        file_put(file);
    return error;
}

static long proc_readlink(struct entry entry, char *target, size_t size)
{
    char name[PATH_MAX];
    union file_id id;
    int error = look_up_to_use(entry, &id);
    if (error || (error = id.kind > TEXT ? name_target(entry.caller, id, name) : -EINVAL))
        return error;
    size = strnlen(name, size);
    memcpy(target, name, size);
    return (long)size;
}

/* ---- Open directories ------------------------------------------------------------------------ */

/* The lowest ID of a process, or of a thread of one, from `from` on; or -1. */
static int next_id(union file_id directory, int from)
{
    occlum_runtime *runtime = reader()->runtime;
    unsigned lowest = UINT_MAX;
    runtime_lock(runtime);
    for (const struct process *process = runtime->processes; process; process = process->next) {
        if (!sees_locked(reader(), process))
            continue;
        if (directory.kind == ROOT && process->pid >= from && (unsigned)process->pid < lowest)
            lowest = (unsigned)process->pid;
        for (const struct thread *thread = process->threads;
             thread && directory.kind == THREADS && process->pid == directory.pid;
             thread = thread->next)
            if (thread->tid >= from && (unsigned)thread->tid < lowest)
                lowest = (unsigned)thread->tid;
    }
    runtime_unlock(runtime);
    return (int)lowest;
}

static int next_number(union file_id directory, int from)
{
    if (directory.kind != DESCRIPTORS)
        return next_id(directory, from);
    return reader()->pid == directory.pid ? descriptor_next(&reader()->descriptors, from) : -1;
}

/* The names come first, and then each number at that distance from them. */
static int find_entry(struct listing *listing, struct listed *entry)
{
    enum { FIRST_NUMBER = FIRST_POSITION + ITEMS };
    const union file_id directory = {.node = listing->file.node};
    union file_id id;
    while (entry->position < FIRST_NUMBER &&
           !(items[entry->position - FIRST_POSITION].directories & IN(directory.kind)))
        entry->position++;
    if (entry->position < FIRST_NUMBER) {
        id = named_in(directory, (size_t)entry->position - FIRST_POSITION);
        strcpy(entry->name, items[id.item - 1].name);
    } else {
        int number = holds_numbers(directory) && entry->position < INT_MAX
                         ? next_number(directory, (int)entry->position - FIRST_NUMBER)
                         : -1;
        if (number < 0)
            return 0;
        id = numbered_in(directory, number);
        entry->position = FIRST_NUMBER + number;
        sprintf(entry->name, "%d", number);
    }
    entry->inode = (uint64_t)id.node + 1;
    entry->mode = mode_of(id);
    return 1;
}

static int directory_statfs(struct file *file UNUSED, struct statfs *status)
{
    status->f_type = PROC_SUPER_MAGIC;
    return 0;
}

static const struct file_ops directory_ops = {LISTING_OPS, .statfs = directory_statfs};

static bool is_new_reader(void *argument)
{
    struct subject *subject = argument;
    struct reading now = {.pid = reader()->pid, .job = reader()->job};
    memcpy(now.key, reader()->key_id, KEY_ID);
    bool is_new = memcmp(&now, &subject->last, sizeof now);
    subject->last = now;
    return is_new;
}

static int proc_open(struct entry entry, struct opening *opening, struct file **file)
{
    union file_id id;
    int error = look_up_to_use(entry, &id);
    if (error || id.kind > TEXT)
        return error ? error : -ELOOP;
    const struct subject subject = {.pid = id.pid, .tid = id.number};
    if (id.kind == TEXT)
        return text_file_new(file, opening->quota, &opening->status, items[id.item - 1].write,
                             is_new_reader, &subject, sizeof subject);
    struct listing *listing = file_new(&directory_ops, sizeof *listing, opening->quota, 0);
    if (!listing)
        return -ENFILE;
    listing->find = find_entry;
    *file = &listing->file;
    (*file)->node = id.node;
    return 0;
}

static const struct mount_ops proc_ops = {
    .type = "proc",
    .stat = proc_stat,
    .open = proc_open,
    .enter = proc_enter,
    .readlink = proc_readlink,
    .jump = proc_jump,
};

int proc_mount(struct mount **mount, const void *unused UNUSED)
{
    if (!(*mount = malloc(sizeof **mount)))
        return -ENOMEM;
    **mount = (struct mount){.ops = &proc_ops, .identity = {device_new(), 1}, .read_only = true};
    return 0;
}
