/* The files about the machine: what the limits allow, and the processes that the reader sees. */
#include "proc/texts.h"

#include "fs/memory/memory.h"
#include "platform/scheduling.h"

#include <string.h>

void add_escaped(struct text *text, const char *plain, const char *special)
{
    for (size_t length; *plain; plain += length + (plain[length] != 0)) {
        length = strcspn(plain, special);
        text_add(text, "%.*s", (int)length, plain);
        if (plain[length])
            text_add(text, "\\%03o", plain[length]);
    }
}

static int count_processors(void)
{
    struct processors set = {{0}};
    int count = 0;
    platform_processors(&set);
    for (size_t i = 0; i < sizeof set.bits * 8; i++)
        count += set.bits[i / 64] >> i % 64 & 1;
    return count ? count : 1;
}

/* Only what every x86-64 has. */
void write_cpuinfo(struct text *text, const void *subject UNUSED)
{
    for (int i = 0, count = count_processors(); i < count; i++)
        text_add(
            text,
            "processor\t: %d\nmodel name\t: x86-64\nphysical id\t: 0\nsiblings\t: %d\n"
            "core id\t\t: %d\ncpu cores\t: %d\nflags\t\t: fpu cx8 cmov mmx fxsr sse sse2 lm\n\n",
            i, count, i, count);
}

static uint64_t least(uint64_t a, long b)
{
    return a < (uint64_t)b ? a : (uint64_t)b;
}

/* For the reader, as sysinfo has it. */
void write_meminfo(struct text *text, const void *subject UNUSED)
{
    static const char *const none[] = {"Buffers:",   "Cached:",   "SwapCached:",  "Dirty:",
                                       "SwapTotal:", "SwapFree:", "SReclaimable:"};
    struct space *space = &thread_calling->domain->space;
    mutex_lock(&space->lock);
    uint64_t total = least(space->limit, space->quota->limit[MEMORY]) & -PAGE;
    uint64_t room = least(space_room(space), quota_room(space->quota, MEMORY)) & -PAGE;
    mutex_unlock(&space->lock);
    text_add(text, "MemTotal:       %8lu kB\nMemFree:        %8lu kB\nMemAvailable:   %8lu kB\n",
             total >> 10, room >> 10, room >> 10);
    for (size_t i = 0; i < sizeof none / sizeof *none; i++)
        text_add(text, "%-16s%8d kB\n", none[i], 0);
    text_add(text, "Shmem:          %8lu kB\n",
             store_used(reader()->view.caller.store) >> 10);
}

struct census {
    int running, last;
    uint64_t threads, busy, idle; /* the last two in ticks */
};

static struct census take_census(void)
{
    struct census census = {0};
    uint64_t all = (uint64_t)(platform_now(CLOCK_BOOTTIME) / (SECOND / TICKS) * count_processors());
    runtime_lock(reader()->runtime);
    for (const struct process *process = reader()->runtime->processes; process;
         process = process->next) {
        if (!sees_locked(reader(), process))
            continue;
        census.running += process_state_locked(process, NULL) == 'R';
        census.last = process->pid > census.last ? process->pid : census.last;
        census.threads += process->thread_count;
        census.busy += process_cpu_time_locked(process) + process->children_cpu_time;
    }
    runtime_unlock(reader()->runtime);
    census.busy /= SECOND / TICKS;
    census.idle = all > census.busy ? all - census.busy : 0;
    return census;
}

/* No averages are kept. */
void write_loadavg(struct text *text, const void *subject UNUSED)
{
    const struct census census = take_census();
    text_add(text, "0.00 0.00 0.00 %d/%lu %d\n", census.running, census.threads, census.last);
}

void write_uptime(struct text *text, const void *subject UNUSED)
{
    const struct census census = take_census();
    int64_t up = platform_now(CLOCK_BOOTTIME) / (SECOND / TICKS);
    text_add(text, "%ld.%02ld %lu.%02lu\n", up / TICKS, up % TICKS, census.idle / TICKS,
             census.idle % TICKS);
}

void write_machine_stat(struct text *text, const void *subject UNUSED)
{
    const struct census census = take_census();
    const unsigned count = (unsigned)count_processors();
    text_add(text, "cpu  %lu 0 0 %lu 0 0 0 0 0 0\n", census.busy, census.idle);
    for (unsigned i = 0; i < count; i++)
        text_add(text, "cpu%u %lu 0 0 %lu 0 0 0 0 0 0\n", i, census.busy / count,
                 census.idle / count);
    text_add(text, "btime %ld\nprocs_running %d\nprocs_blocked 0\n",
             (platform_now(CLOCK_REALTIME) - platform_now(CLOCK_BOOTTIME)) / SECOND,
             census.running);
}

/* Each mount comes before those inside it. */
void write_mounts(struct text *text, const void *subject UNUSED)
{
    const struct point *point = reader()->runtime->mounts.root;
    while (point) {
        const struct mount *mount = point->mount;
        const char *type = mount ? mount->ops->type : point->parent ? NULL : "rootfs";
        if (type) {
            text_add(text, "%s ", type);
            add_escaped(text, point->parent ? point->path : "/", " \t\n\\");
            text_add(text, " %s %s 0 0\n", type, mount && !mount->read_only ? "rw" : "ro");
        }
        const struct point *next = point->children;
        for (; !next && point; point = point->parent)
            next = point->sibling;
        point = next;
    }
}
