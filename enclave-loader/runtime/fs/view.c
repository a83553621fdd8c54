#include "fs/view.h"

#include "fs/memory/memory.h"

int view_init(struct view *view, const struct mounts *mounts, const char *directory,
              uint64_t memory, struct quota *quota)
{
    view->mounts = mounts;
    /* So a program that leaves its umask alone makes nothing more open than the host would. */
    view->umask = 022 | platform_umask();
    if (!(view->caller.store = store_new(quota, memory, &view->caller)))
        return -ENOMEM;
    const struct path path = {mounts, NULL, directory, &view->caller};
    if (fs_open_directory(&view->directory, path, quota))
        view->directory = NULL;
    return 0;
}

struct file *view_directory(struct view *view)
{
    mutex_lock(&view->mutex);
    struct file *directory = view->directory ? file_hold(view->directory) : NULL;
    mutex_unlock(&view->mutex);
    return directory;
}

static void set_directory(struct view *view, struct file *directory)
{
    mutex_lock(&view->mutex);
    struct file *old = view->directory;
    view->directory = directory;
    mutex_unlock(&view->mutex);
    if (old)
        file_put(old);
}

void view_inherit(struct view *child, struct view *parent)
{
    child->mounts = parent->mounts;
    child->umask = parent->umask;
    child->directory = view_directory(parent);
    child->caller.store = store_join(parent->caller.store);
}

void view_close(struct view *view)
{
    set_directory(view, NULL);
    if (view->caller.store)
        store_leave(view->caller.store);
    view->caller.store = NULL;
}

int path_get(struct path *path, struct view *view, struct descriptors *table, int from,
             const char *text)
{
    *path = (struct path){view->mounts, NULL, text, &view->caller};
    if (!text[0] || text[0] == '/')
        return text[0] ? 0 : -ENOENT;
    path->from = from == AT_FDCWD ? view_directory(view) : descriptor_get_any(table, from);
    return path->from || from == AT_FDCWD ? 0 : -EBADF;
}

void path_put(struct path path)
{
    if (path.from)
        file_put(path.from);
}

int view_open(struct file **file, struct view *view, struct descriptors *table, int from,
              const char *text, int flags, unsigned mode, struct quota *quota)
{
    struct path path;
    int error = path_get(&path, view, table, from, text);
    if (error)
        return error;
    error = fs_open(file, path, flags, mode & ~view->umask, quota);
    path_put(path);
    return error;
}

int view_change_directory(struct view *view, struct descriptors *table, int from, const char *text,
                          struct quota *quota)
{
    struct path path;
    struct file *directory;
    int error = path_get(&path, view, table, from, text);
    if (error)
        return error;
    if (!(error = fs_open_directory(&directory, path, quota)))
        set_directory(view, directory);
    path_put(path);
    return error;
}
