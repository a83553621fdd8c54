#include "process/start/program.h"
#include "domain/control.h"
#include "domain/shuffle/shuffle.h"
#include "process/thread.h"

#include <elf.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HEAD = 256, MAX_SCRIPTS = 5 }; /* Linux's */

/* ---- Finding it ------------------------------------------------------------------------------ */

static int open_path(struct lookup *found, struct process *process, int from, const char *text,
                     int flags)
{
    struct path path;
    int error = path_get(&path, &process->view, &process->descriptors, from, text);
    if (error)
        return error;
    flags = O_RDONLY | O_NONBLOCK | O_NOCTTY | (flags & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0);
    error = fs_open(&found->opened, path, flags, 0, process->quota);
    path_put(path);
    return error == -ENXIO ? -EACCES : error;
}

static int open_descriptor(struct lookup *found, struct process *process, int fd)
{
    struct file *file = descriptor_get_any(&process->descriptors, fd);
    if (!file)
        return -EBADF;
    if (!file_allows(file, process->key_id))
        return file_put(file), -EACCES;
    if (file_readable(file) && !(file->flags & O_PATH)) {
        found->opened = file;
        return 0;
    }
    int error = file->flags & O_PATH
                    ? FILE_OP(file, reopen, -EACCES, process->quota, &found->opened)
                    : -ETXTBSY;
    file_put(file);
    return error;
}

/* Returns 0 for a binary, 1 for any other file, or a negative errno. */
static int read_start(struct lookup *found, char head[HEAD + 1])
{
    struct file *lender = found->opened->ops->lend ? found->opened : NULL;
    int handle = lender ? -1 : file_backing(found->opened, false);
    found->program.file = (struct origin){handle, lender};
    if (handle < 0 && !lender)
        return handle == -ENODEV ? -EACCES : handle;
    memset(head, 0, HEAD + 1);
    long got = origin_read(found->program.file, head, HEAD, 0);
    snprintf(found->path, PATH_MAX, "%s", found->opened->path ? found->opened->path : "");
    return got < 0 ? (int)got : memcmp(head, ELFMAG, SELFMAG) != 0;
}

/* The same, but 1 is only for a script. A binary may have any mode. */
static int read_head(struct lookup *found, char head[HEAD + 1])
{
    struct stat status;
    const int kind = read_start(found, head);
    if (kind <= 0)
        return kind;
    if (file_stat(found->opened, &status) || !(status.st_mode & 0111))
        return -EACCES;
    return strncmp(head, "#!", 2) ? -ENOEXEC : 1;
}

/* Cuts the line into a name and at most one argument, which alone may have been cut short. */
static char *parse_line(char *head, char **argument)
{
    char *name = head + 2 + strspn(head + 2, " \t"), *end = strchrnul(name, '\n');
    char *name_end = name + strcspn(name, " \t\n");
    if (name == name_end || name_end == head + HEAD)
        return NULL;
    end -= end == head + HEAD;
    while (end > name_end && (end[-1] == ' ' || end[-1] == '\t'))
        end--;
    *end = 0;
    *argument = end > name_end ? name_end + strspn(name_end, " \t") : NULL;
    *name_end = 0;
    return name;
}

/* Puts these three, but for a NULL one, in place of the first argument. */
static int add_interpreter(struct strings *strings, const char *const words[3])
{
    struct strings new = {.arguments = strings->arguments, .variables = strings->variables};
    size_t skipped = new.arguments ? strlen(strings->bytes) + 1 : 0;
    int error = 0;
    new.arguments -= skipped != 0;
    for (int i = 0; i < 3 && !error; new.arguments += words[i++] != NULL)
        error = words[i] ? strings_add(&new, words[i], strlen(words[i]) + 1) : 0;
    if (!error && skipped < strings->size)
        error = strings_add(&new, strings->bytes + skipped, strings->size - skipped);
    free(strings->bytes);
    *strings = new;
    return error;
}

/* How an interpreter can reach a script that was named from a descriptor. */
static int name_script(char script[PATH_MAX], struct process *process, int from, const char *path)
{
    if (from == AT_FDCWD || path[0] == '/')
        return strcpy(script, path), 0;
    if (descriptor_close_on_exec(&process->descriptors, from, -1))
        return -ENOENT;
    int length = snprintf(script, PATH_MAX, "/dev/fd/%d%s%s", from, path[0] ? "/" : "", path);
    return length < PATH_MAX ? 0 : -ENAMETOOLONG;
}

int program_find(struct lookup *found, struct process *process, int from, const char *path,
                 int flags, struct strings *strings)
{
    char head[HEAD + 1], script[PATH_MAX], *argument;
    found->program = (struct program){.name = path, .path = found->path, .strings = strings};
    int error = !path[0] && (flags & AT_EMPTY_PATH) ? open_descriptor(found, process, from)
                                                    : open_path(found, process, from, path, flags);
    for (int scripts = 0; !error; scripts++) {
        int kind = read_head(found, head);
        if (kind == 0) {
            found->program.nameless = found->opened->mount ? NULL : found->opened;
            return 0;
        }
        file_put(found->opened);
        const char *name = kind > 0 ? parse_line(head, &argument) : NULL;
        if (!name)
            return kind < 0 ? kind : -ENOEXEC;
        if (scripts == MAX_SCRIPTS)
            return -ELOOP;
        if ((!scripts && (error = name_script(script, process, from, path))) ||
            (error = add_interpreter(strings, (const char *[]){name, argument, script})))
            return error;
        error = open_path(found, process, AT_FDCWD, strcpy(script, name), 0);
    }
    return error;
}

int program_find_module(struct lookup *found, struct process *process, int fd)
{
    char head[HEAD + 1];
    const int error = open_descriptor(found, process, fd);
    const int kind = error ? 0 : read_start(found, head);
    if (kind)
        file_put(found->opened);
    return error ? error : kind > 0 ? -ENOEXEC : kind;
}

/* ---- Loading it ------------------------------------------------------------------------------ */

int program_load(struct loaded *loaded, struct process *process, const struct program *program,
                 const _Atomic bool *given_up, const char **why)
{
    occlum_runtime *runtime = process->runtime;
    struct startup startup = {program->strings, &process->user};
    struct image *image;
    int error = admit(&runtime->admission, program->file, given_up, &image, why);
    if (error)
        return error;
    runtime_lock(runtime);
    const uint64_t memory = limits_memory(&process->limits), stack = limits_stack(&process->limits);
    runtime_unlock(runtime);
    error = domain_new(&loaded->domain, image, memory, stack, process->quota, why);
    if (!error) {
        error = startup_prepare(loaded->domain, image, &startup, &loaded->context);
        if (!error && loaded->domain->shuffle)
            error = shuffle_every(loaded->domain, process->limits.shuffle_interval, &runtime->log,
                                  program->name);
        if (!error && !(loaded->exe = strdup(program->path)))
            error = -ENOMEM;
        if (error)
            domain_put(loaded->domain);
        else
            loaded->exe_file = program->nameless ? file_hold(program->nameless) : NULL;
    }
    image_put(image);
    return error;
}

void program_swap(struct process *process, struct loaded *loaded, const char *name)
{
    struct domain *old_domain = process->domain;
    char *old_exe = process->exe;
    struct file *old_file = process->exe_file;
    size_t length = strlen(name), room = sizeof process->log.name - 1;
    strcpy(process->log.name, name + (length > room ? length - room : 0));
    const uint8_t *key_id = loaded->domain->program.approval.key_id;
    if (old_exe && memcmp(process->key_id, key_id, sizeof process->key_id)) /* a first has none */
        process->after_other_key = true;
    memcpy(process->key_id, key_id, sizeof process->key_id);
    process->domain = loaded->domain;
    process->exe = loaded->exe;
    loaded->domain = old_domain;
    loaded->exe = old_exe;
    process->exe_file = loaded->exe_file;
    loaded->exe_file = old_file;
}

void program_forget(char *exe, struct file *exe_file)
{
    free(exe);
    if (exe_file)
        file_put(exe_file);
}

void program_enter(struct thread *thread, const struct loaded *loaded)
{
    thread->cpu->context = loaded->context;
    thread->fs_base = thread_stack(thread);
    thread->distance = control_first_distance(thread->domain, thread->fs_base);
}
