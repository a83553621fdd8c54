/* /dev/tty, /dev/ptmx and /dev/pts, which show only the terminals of the caller's job. */
#include "terminal/devices.h"
#include "fs/listing.h"
#include "process/thread.h"
#include "terminal/terminal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TTY_MAJOR = 5, OPEN_FLAGS = O_ACCMODE | O_NONBLOCK };

/* A program of another key gets at a terminal only if it was handed a descriptor of it. */
static bool may_open(struct process *process, const struct terminal *terminal)
{
    return !memcmp(process->key_id, terminal->tie.key_id, sizeof process->key_id) ||
           descriptor_find(&process->descriptors, terminal->identity) >= 0;
}

static int open_terminal(struct terminal *terminal, struct opening *opening, struct file **file)
{
    mutex_lock(&terminal->mutex);
    int handle =
        terminal->handle < 0 ? -EIO : terminal->ops->open(terminal, opening->flags & OPEN_FLAGS);
    mutex_unlock(&terminal->mutex);
    opening->as_it_is = true;
    return terminal_file_new(file, terminal, NULL, opening->quota, handle);
}

static int open_tty(const struct caller *caller, struct opening *opening, struct file **file)
{
    struct terminal *terminal = terminal_of(caller->process);
    if (!terminal)
        return -ENXIO;
    int error =
        may_open(caller->process, terminal) ? open_terminal(terminal, opening, file) : -ENXIO;
    terminal_put(terminal);
    return error;
}

static int open_ptmx(const struct caller *caller, struct opening *opening, struct file **file)
{
    opening->as_it_is = true;
    return pseudo_terminal_new(file, caller->process, opening->flags & OPEN_FLAGS);
}

const struct device tty_device = {TTY_MAJOR, 0, .open = open_tty};
const struct device ptmx_device = {TTY_MAJOR, 2, .open = open_ptmx};

/* Holds the first at or after this number that the process sees in /dev/pts, or gives NULL. */
static struct terminal *next_shown(struct process *process, int64_t number)
{
    for (struct terminal *terminal; (terminal = terminal_numbered(process, number));) {
        mutex_lock(&terminal->mutex);
        bool alive = terminal->handle >= 0;
        mutex_unlock(&terminal->mutex);
        if (alive && may_open(process, terminal))
            return terminal;
        number = terminal->number + 1;
        terminal_put(terminal);
    }
    return NULL;
}

static struct terminal *named(struct entry entry)
{
    char name[16];
    struct terminal *terminal =
        next_shown(entry.caller->process, (int64_t)strtoul(entry.name, NULL, 10));
    if (!terminal || (sprintf(name, "%d", terminal->number), !strcmp(name, entry.name)))
        return terminal;
    terminal_put(terminal);
    return NULL;
}

static int find_terminal(struct listing *listing UNUSED, struct listed *entry)
{
    struct terminal *terminal =
        next_shown(thread_calling->process, entry->position - FIRST_POSITION);
    if (!terminal)
        return 0;
    entry->position = terminal->number + FIRST_POSITION;
    entry->inode = terminal->identity.inode;
    entry->mode = S_IFCHR;
    sprintf(entry->name, "%d", terminal->number);
    terminal_put(terminal);
    return 1;
}

static bool is_root(struct entry entry)
{
    return !strcmp(entry.name, ".");
}

static int pts_stat(struct entry entry, struct stat *status)
{
    if (is_root(entry)) {
        identity_stat(entry.mount->identity, S_IFDIR | 0755, status);
        return 0;
    }
    struct terminal *terminal = named(entry);
    if (!terminal)
        return -ENOENT;
    terminal_stat(terminal, status);
    terminal_put(terminal);
    return 0;
}

static int pts_enter(struct entry entry, intptr_t *node UNUSED)
{
    int error = pts_stat(entry, &(struct stat){0});
    return error ? error : -ENOTDIR;
}

static int pts_open(struct entry entry, struct opening *opening, struct file **file)
{
    static const struct file_ops directory_ops = {LISTING_OPS}, only_path = {0};
    if (is_root(entry) || (opening->flags & O_PATH)) {
        struct listing *listing = file_new(is_root(entry) ? &directory_ops : &only_path,
                                           sizeof *listing, opening->quota, 0);
        if (!listing)
            return -ENFILE;
        listing->find = find_terminal;
        *file = &listing->file;
        return 0;
    }
    struct terminal *terminal = named(entry);
    if (!terminal)
        return -ENOENT;
    int error = open_terminal(terminal, opening, file);
    if (!error && !(opening->flags & O_NOCTTY) && file_readable(*file))
        terminal_take(terminal, entry.caller->process);
    terminal_put(terminal);
    return error;
}

int terminals_mount(struct mount **mount, const void *unused UNUSED)
{
    static const struct mount_ops ops = {
        .type = "devpts", .stat = pts_stat, .enter = pts_enter, .open = pts_open};
    if (!(*mount = malloc(sizeof **mount)))
        return -ENOMEM;
    **mount = (struct mount){.ops = &ops, .identity = identity_new(), .read_only = true};
    return 0;
}
