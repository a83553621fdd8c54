/* /proc/self/maps. Its addresses are the program's own pointers, and cover what those reach. */
#include "domain/live/loaded.h"
#include "proc/texts.h"

#include <sys/sysmacros.h>

enum { NAME_COLUMN = 73 };

struct line {
    uint64_t start, end, offset;
    int kind;
    struct identity identity;
    const char *name;
};

static void add_line(struct text *text, const struct domain *domain, const struct line *line)
{
    size_t before = text->size;
    text_add(text, "%08lx-%08lx %c%c%c%c %08lx %02x:%02x %lu ", to_guest(domain, line->start),
             to_guest(domain, line->end), line->kind & PROT_READ ? 'r' : '-',
             line->kind & PROT_WRITE ? 'w' : '-', line->kind & PROT_EXEC ? 'x' : '-',
             line->kind & KIND_SHARED ? 's' : 'p', line->offset, major(line->identity.device),
             minor(line->identity.device), line->identity.inode);
    if (line->name[0] && text->size - before < NAME_COLUMN)
        text_add(text, "%*s", (int)(NAME_COLUMN - (text->size - before)), "");
    add_escaped(text, line->name, "\n");
    text_add(text, "\n");
}

static struct line describe_locked(const struct domain *domain, size_t index, const char *exe)
{
    const struct space *space = &domain->space;
    const struct extent *extent = &space->extents.list[index];
    const struct file *file = extent->source ? extent->source->file : NULL;
    struct line line = {extent->start, extent_end(&space->extents, index), 0,
                        extent->use & (READ_WRITE | KIND_SHARED), {0, 0}, ""};
    const struct loaded_module *loaded = loaded_at(domain, line.start);
    if (file) {
        line.offset = extent->start + extent->source->shift;
        line.identity = file_identity(file);
        line.name = file->path ? file->path : "";
    } else if (loaded) {
        line.name = loaded->name;
    } else if (line.start < domain->stack_start) {
        line.name = exe;
    } else if (line.start < domain->stack_end) {
        line.name = "[stack]";
    } else if (line.start >= space->heap_start && line.start < space->brk) {
        line.name = "[heap]";
    }
    return line;
}

static void add_code(struct text *text, const struct domain *domain, const struct module *module,
                     const char *name)
{
    add_line(text, domain,
             &(struct line){module->code.start, module->code.end, 0, READ_EXECUTE, {0, 0}, name});
}

/* An extent of code starts with a guard. It has no module if the host would not let it go. */
static void add_module_locked(struct text *text, const struct domain *domain, uint64_t guard)
{
    const struct loaded_module *loaded = loaded_at(domain, guard + PAGE);
    if (loaded && loaded->module.code.start == guard + PAGE)
        add_code(text, domain, &loaded->module, loaded->name);
}

/* Only the process itself can read it, whoever has come by the descriptor. */
void write_maps(struct text *text, const void *argument)
{
    const struct subject *subject = argument;
    const struct process *process = reader();
    struct domain *domain = thread_calling->domain;
    if (process->pid != subject->pid) {
        text->error = -EACCES;
        return;
    }
    add_code(text, domain, &domain->program, process->exe);
    mutex_lock(&domain->space.lock);
    for (size_t i = 0; i < domain->space.extents.count; i++) {
        const struct line line = describe_locked(domain, i, process->exe);
        if (domain->space.extents.list[i].use >= 0)
            add_line(text, domain, &line);
        else if (use_is_code(domain->space.extents.list[i].use))
            add_module_locked(text, domain, line.start);
    }
    mutex_unlock(&domain->space.lock);
}
