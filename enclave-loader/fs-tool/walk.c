/* Going through an image's directories. A hostile program may have chosen every name in them. */
#include "fs-tool/tool.h"

#include <stdlib.h>
#include <string.h>

void trail_start(struct trail *trail, const char *text)
{
    trail->length = strnlen(text, PATH_MAX);
    while (trail->length && text[trail->length - 1] == '/')
        trail->length--;
    memcpy(trail->text, text, trail->length);
    trail->text[trail->length] = 0;
}

size_t trail_add(struct trail *trail, const char *name)
{
    size_t before = trail->length;
    if (strlen(name) + 2 > sizeof trail->text - before)
        die("%.200s...: the directories are nested too deeply", trail->text);
    trail->length += (size_t)sprintf(trail->text + before, "/%s", name);
    return before;
}

void trail_back(struct trail *trail, size_t length)
{
    trail->text[trail->length = length] = 0;
}

struct entries {
    struct efs_entry *list;
    size_t count, capacity;
};

static bool collect(void *context, const struct efs_entry *entry)
{
    struct entries *entries = context;
    if (!strcmp(entry->name, ".") || !strcmp(entry->name, ".."))
        return true;
    if (entries->count == entries->capacity) {
        entries->capacity = 2 * entries->capacity + 16;
        entries->list = needed(reallocarray(entries->list, entries->capacity, sizeof *entry));
    }
    entries->list[entries->count++] = (struct efs_entry){needed(strdup(entry->name)), entry->inode, 0, 0};
    return true;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct efs_entry *)a)->name, ((const struct efs_entry *)b)->name);
}

void for_each_entry(struct efs *fs, uint64_t directory, struct trail *trail, visitor *visit,
                    void *context)
{
    struct entries entries = {0};
    must_efs(efs_list(fs, directory, 0, collect, &entries), trail->length ? trail->text : "/");
    if (entries.count)
        qsort(entries.list, entries.count, sizeof *entries.list, by_name);
    for (size_t i = 0; i < entries.count; i++) {
        struct stat status;
        const char *name = entries.list[i].name;
        size_t before = trail_add(trail, name);
        if (!*name || strchr(name, '/'))
            die("%s: no file can have this name", trail->text);
        must_efs(efs_stat(fs, entries.list[i].inode, &status), trail->text);
        visit(context, name, &status);
        trail_back(trail, before);
        free((char *)name);
    }
    free(entries.list);
}
