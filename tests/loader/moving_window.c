/*
 * Linked into occlum-load with --wrap=gate, this moves a domain of policy 2 to new addresses at each
 * system call. A program that has kept a real address then faults, or compares it wrongly.
 *
 * A domain stays where it is while it has a second thread or an interrupted context. The number of
 * moves goes to standard error at the end.
 */
#include "process/thread.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_MAPPINGS = 1024 };

static _Atomic long moves;

__attribute__((destructor)) static void report(void)
{
    fprintf(stderr, "%ld moves\n", moves);
}

/* Moves 4 GiB and its guards, and returns by how much. */
static uint64_t move_reservation(uint64_t base)
{
    const uint64_t first = base - WINDOW_GUARD, last = base + GS_WINDOW + WINDOW_GUARD;
    uint64_t to = platform_reserve(WINDOW_GUARD, GS_WINDOW + WINDOW_GUARD);
    uint64_t starts[MOST_MAPPINGS], ends[MOST_MAPPINGS];
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    for (uint64_t start, end; fscanf(maps, "%" SCNx64 "-%" SCNx64 "%*[^\n]", &start, &end) == 2;) {
        if (start < first || end > last || (count && start < ends[count - 1]))
            continue;
        if (count == MOST_MAPPINGS)
            abort();
        starts[count] = start;
        ends[count++] = end;
    }
    fclose(maps);
    for (int i = 0; i < count; i++)
        if (!to || mremap((void *)starts[i], ends[i] - starts[i], ends[i] - starts[i],
                          MREMAP_MAYMOVE | MREMAP_FIXED, starts[i] - base + to) == MAP_FAILED)
            abort();
    return to - base;
}

static void move_extents(struct extents *extents, uint64_t by)
{
    extents->start += by;
    extents->end += by;
    for (size_t i = 0; i < extents->count; i++)
        extents->list[i].start += by;
}

static void move_return_addresses(const struct extents *control, uint64_t by)
{
    for (size_t i = 0; i < control->count; i++)
        for (uint64_t at = control->list[i].start;
             control->list[i].use != USE_FREE && at < extent_end(control, i); at += 8)
            if (*(uint64_t *)at)
                *(uint64_t *)at += by;
}

static void move(struct thread *thread)
{
    struct domain *d = thread->domain;
    uint64_t *reg = thread->cpu->context.reg;
    const uint64_t by = move_reservation(d->window.base);
    const uint64_t control_by = move_reservation(d->window.control);
    uint64_t *const in_window[] = {
        &d->window.base, &d->origin, &d->stack_start, &d->stack_end, &d->space.heap_start,
        &d->space.brk, &d->program.code.start, &d->program.code.end, &d->program.bias,
        &d->confinement.gs_base,
        &thread->fs_base, &reg[R15], NULL};
    uint64_t *const in_control[] = {&d->window.control, &d->confinement.control_start,
                                    &d->confinement.control_end, &reg[RSP], NULL};
    for (int i = 0; in_window[i]; i++)
        *in_window[i] += by;
    for (int i = 0; in_control[i]; i++)
        *in_control[i] += control_by;
    move_extents(&d->space.extents, by);
    move_extents(&d->control.extents, control_by);
    move_return_addresses(&d->control.extents, by);

    uint64_t *base_page = (uint64_t *)(d->window.base + BASE_PAGE);
    platform_protect((uint64_t)base_page, PAGE, READ_WRITE);
    base_page[0] = d->window.base;
    base_page[1] = d->window.control;
    platform_protect((uint64_t)base_page, PAGE, PROT_READ);
    platform_set_fs(thread->cpu, thread->fs_base);
    __asm__ volatile("wrgsbase %0" : : "r"(d->window.base));
    moves++;
}

void __real_gate(struct cpu *cpu);

void __wrap_gate(struct cpu *cpu)
{
    struct thread *thread = cpu->owner;
    if (thread->domain->window.control && thread->domain->references == 2 && !thread->frame_count)
        move(thread);
    __real_gate(cpu);
}
