/* The files about one process or thread, in Linux's formats. What is mapped counts as resident. */
#include "proc/texts.h"

#include "process/identity/group.h"

#include <string.h>

/* One moment of it. */
struct facts {
    char name[NAME_SIZE], state;
    int id, pid, parent, group, session, foreground, nice, policy;
    unsigned umask;
    struct user user;
    struct limits limits;
    uint64_t threads, cpu_time, children_cpu_time, started;
    uint64_t own_pending, pending, blocked, ignored, caught;
    uint64_t code, data, stack; /* bytes */
    struct domain *domain;      /* held, or NULL */
};

char process_state_locked(const struct process *process, const struct thread *only)
{
    if (process->zombie || process->stopped)
        return process->zombie ? 'Z' : 'T';
    for (const struct thread *thread = process->threads; thread; thread = thread->next)
        if ((!only || thread == only) &&
            (thread == thread_calling || *(volatile uint8_t *)&thread->cpu->in_domain))
            return 'R';
    return 'S';
}

static void gather_locked(struct facts *facts, struct process *process, const struct thread *only)
{
    const struct thread *thread = only ? only : thread_find_locked(process, process->pid);
    const struct tie *tie = tie_of_locked(process);
    const char *slash = strrchr(process->log.name, '/');
    *facts = (struct facts){
        .state = process_state_locked(process, only),
        .id = only ? only->tid : process->pid,
        .pid = process->pid,
        .parent = process->parent ? process->parent->pid : HOST_ID,
        .group = process->group,
        .session = process->session,
        .foreground = tie ? tie->foreground : -1,
        .nice = thread ? thread->traits.nice : 0,
        .policy = thread ? thread->traits.policy : 0,
        .umask = process->view.umask,
        .user = process->user,
        .limits = process->limits,
        .threads = process->zombie ? 1 : process->thread_count,
        .cpu_time = only ? thread_cpu_time(only) : process_cpu_time_locked(process),
        .children_cpu_time = process->children_cpu_time,
        .started = (uint64_t)process->started,
        .own_pending = thread ? thread->pending.set : 0,
        .pending = process->pending.set,
        .blocked = thread ? thread->mask : 0,
        .domain = process->threads ? domain_hold(process->domain) : NULL,
    };
    const char *name = thread ? thread->traits.name : slash ? slash + 1 : process->log.name;
    memcpy(facts->name, name, strnlen(name, NAME_SIZE - 1));
    for (int i = 0; i < SIGNALS; i++) {
        uint64_t handler = process->actions[i].handler;
        facts->ignored |= (uint64_t)(handler == (uint64_t)SIG_IGN) << i;
        facts->caught |= (uint64_t)(handler != (uint64_t)SIG_IGN && handler != (uint64_t)SIG_DFL)
                         << i;
    }
}

/* If it is there, the caller puts the domain. */
static bool gather_with_domain(struct facts *facts, struct text *text,
                               const struct subject *subject)
{
    runtime_lock(reader()->runtime);
    struct process *process = find_seen_locked(reader(), subject->pid);
    const struct thread *only =
        process && subject->tid ? thread_find_locked(process, subject->tid) : NULL;
    bool found = process && (only || !subject->tid);
    if (found)
        gather_locked(facts, process, only);
    runtime_unlock(reader()->runtime);
    text->error = found ? text->error : -ESRCH;
    return found;
}

static bool gather(struct facts *facts, struct text *text, const struct subject *subject)
{
    if (!gather_with_domain(facts, text, subject))
        return false;
    struct domain *domain = facts->domain;
    if (domain) {
        mutex_lock(&domain->space.lock);
        facts->data = domain->space.limit - space_room(&domain->space);
        mutex_unlock(&domain->space.lock);
        facts->code = PAGE_UP(domain->program.code.end - domain->program.code.start);
        facts->stack = domain->stack_end - domain->stack_start;
        domain_put(domain);
    }
    return true;
}

static uint64_t ticks(uint64_t time)
{
    return time / (SECOND / TICKS);
}

/* No address is given. */
void write_stat(struct text *text, const void *subject)
{
    const uint64_t old_signals = INT32_MAX;
    struct facts it;
    if (!gather(&it, text, subject))
        return;
    text_add(text, "%d (%s) %c %d %d %d 0 %d 0 0 0 0 0 %lu 0 %lu 0 %d %d %lu 0 %lu %lu %lu %lu ",
             it.id, it.name, it.state, it.parent, it.group, it.session, it.foreground,
             ticks(it.cpu_time), ticks(it.children_cpu_time), 20 + it.nice, it.nice, it.threads,
             ticks(it.started), it.code + it.data + it.stack, (it.code + it.data) / PAGE,
             UINT64_MAX);
    text_add(text, "0 0 0 0 0 %lu %lu %lu %lu 0 0 0 %d 0 0 %d 0 0 0 0 0 0 0 0 0 0 0\n",
             it.own_pending & old_signals, it.blocked & old_signals, it.ignored & old_signals,
             it.caught & old_signals, SIGCHLD, it.policy);
}

void write_statm(struct text *text, const void *subject)
{
    struct facts it;
    if (gather(&it, text, subject))
        text_add(text, "%lu %lu 0 %lu 0 %lu 0\n", (it.code + it.data + it.stack) / PAGE,
                 (it.code + it.data) / PAGE, it.code / PAGE, (it.data + it.stack) / PAGE);
}

static void add_ids(struct text *text, const char *label, const struct ids *ids)
{
    text_add(text, "%s:\t%u\t%u\t%u\t%u\n", label, ids->real, ids->effective, ids->saved,
             ids->files);
}

void write_status(struct text *text, const void *subject)
{
    struct facts it;
    if (!gather(&it, text, subject))
        return;
    text_add(text, "Name:\t");
    add_escaped(text, it.name, "\n\\");
    text_add(text,
             "\nUmask:\t%04o\nState:\t%c (%s)\nTgid:\t%d\nPid:\t%d\nPPid:\t%d\nTracerPid:\t0\n",
             it.umask, it.state,
             it.state == 'R'   ? "running"
             : it.state == 'S' ? "sleeping"
             : it.state == 'T' ? "stopped"
                               : "zombie",
             it.pid, it.id, it.parent);
    add_ids(text, "Uid", &it.user.uid);
    add_ids(text, "Gid", &it.user.gid);
    text_add(text, "Groups:\t");
    for (int i = 0; i < it.user.group_count; i++)
        text_add(text, "%u ", it.user.groups[i]);
    text_add(
        text,
        "\nVmSize:\t%8lu kB\nVmRSS:\t%8lu kB\nVmData:\t%8lu kB\nVmStk:\t%8lu kB\nVmExe:\t%8lu kB\n",
        (it.code + it.data + it.stack) >> 10, (it.code + it.data) >> 10, it.data >> 10,
        it.stack >> 10, it.code >> 10);
    text_add(text, "Threads:\t%lu\nSigPnd:\t%016lx\nShdPnd:\t%016lx\nSigBlk:\t%016lx\n"
                   "SigIgn:\t%016lx\nSigCgt:\t%016lx\n",
             it.threads, it.own_pending, it.pending, it.blocked, it.ignored, it.caught);
}

void write_comm(struct text *text, const void *subject)
{
    struct facts it;
    if (gather(&it, text, subject))
        text_add(text, "%s\n", it.name);
}

/* From the process's memory, where it may have written a title. */
void write_cmdline(struct text *text, const void *subject)
{
    struct facts it;
    if (!gather_with_domain(&it, text, subject) || !it.domain)
        return;
    size_t size = it.domain->arguments_end - it.domain->arguments_start;
    char *bytes = text_extend(text, size);
    if (bytes && domain_read(it.domain, bytes, it.domain->arguments_start, size))
        text->size = 0;
    domain_put(it.domain);
}

static void add_limit(struct text *text, uint64_t limit)
{
    if (limit == RLIM_INFINITY)
        text_add(text, "%-21s", "unlimited");
    else
        text_add(text, "%-21lu", limit);
}

void write_limits(struct text *text, const void *subject)
{
    static const struct {
        int resource;
        const char *name, *unit;
    } shown[] = {{RLIMIT_DATA, "data size", "bytes"},
                 {RLIMIT_STACK, "stack size", "bytes"},
                 {RLIMIT_CORE, "core file size", "bytes"},
                 {RLIMIT_NOFILE, "open files", "files"},
                 {RLIMIT_AS, "address space", "bytes"}};
    struct facts it;
    if (!gather(&it, text, subject))
        return;
    text_add(text, "%-26s%-21s%-21s%-10s\n", "Limit", "Soft Limit", "Hard Limit", "Units");
    for (size_t i = 0; i < sizeof shown / sizeof *shown; i++) {
        text_add(text, "Max %-22s", shown[i].name);
        add_limit(text, it.limits.of[shown[i].resource].rlim_cur);
        add_limit(text, it.limits.of[shown[i].resource].rlim_max);
        text_add(text, "%-10s\n", shown[i].unit);
    }
}
