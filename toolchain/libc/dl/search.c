/* Finds the module that a name stands for: one that is loaded, or a file, sought as glibc does. */
#include "dl.h"

#include <fcntl.h>

static const char default_path[] = "/lib:/usr/local/lib:/usr/lib";
static const char cxx_library[] = "libc++.so";
static const char *library_path;

/* These are kept off the stack, which may be small. */
static char path[PATH_MAX], folder[PATH_MAX];

struct attempt {
    const char *name;
    int fd, error;
};

/* A program may overwrite its environment, to set its title. */
bool __dl_search_start(void)
{
    const char *given = getenv("LD_LIBRARY_PATH");
    return !given || (library_path = __dl_join("", 0, given));
}

/* Its length, if the text starts with it, or else 0. */
static size_t prefix(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) ? 0 : strlen(start);
}

static bool starts_with_one_of(const char *name, const char *prefixes)
{
    for (; *prefixes; prefixes += strlen(prefixes) + 1)
        if (prefix(name, prefixes))
            return true;
    return false;
}

static bool is_in_program(const char *name)
{
    const struct query cxx = __dl_query("__cxa_throw");
    if (!strcmp(name, cxx_library))
        return __dl_defined_in(&__dl_program, &cxx);
    return starts_with_one_of(name, "libc.so\0libm.so\0libdl.so\0libpthread.so\0librt.so\0"
                                    "libutil.so\0libcrypt.so\0libresolv.so\0libunwind.so\0");
}

static bool equal(const char *one, const char *other) { return one && !strcmp(one, other); }

static bool can_reopen(const struct module *module)
{
    return module->sought && module->stage != DESTRUCTED;
}

static struct module *by_name(const char *name)
{
    EACH_MODULE (each)
        if (can_reopen(each) && (equal(each->sought, name) || equal(each->map.l_name, name) ||
                                 equal(each->tables.soname, name)))
            return each;
    return is_in_program(name) ? &__dl_program : NULL;
}

/* A loaded module does not hold its file open, so another file may come to have the same inode. */
static struct module *by_file(const struct stat *file)
{
    EACH_MODULE (each)
        if (can_reopen(each) && each->file.st_dev == file->st_dev &&
            each->file.st_ino == file->st_ino && each->file.st_size == file->st_size &&
            !memcmp(&each->file.st_mtim, &file->st_mtim, sizeof file->st_mtim))
            return each;
    return NULL;
}

/* The folder of a file, as an absolute path if the current folder has one. */
static char *folder_of(const char *file)
{
    size_t length = 0;
    if (*file != '/' && __syscall(SYS_getcwd, folder, sizeof folder - 1) > 0) {
        length = strlen(folder);
        folder[length++] = '/';
    }
    char *whole = __dl_join(folder, length, file), *slash = whole ? strrchr(whole, '/') : NULL;
    if (slash)
        slash[slash == whole] = 0;
    else if (whole)
        strcpy(whole, ".");
    return whole;
}

const char *__dl_origin(struct module *module)
{
    if (module == &__dl_program && !module->origin) {
        long length = __syscall(SYS_readlink, "/proc/self/exe", folder, sizeof folder - 1);
        folder[length > 0 ? length : 0] = 0;
        if (*folder == '/')
            module->origin = folder_of(folder);
    }
    return module->origin;
}

static bool append(size_t *length, const char *text, size_t size)
{
    if (size >= sizeof path - *length)
        return false;
    memcpy(path + *length, text, size);
    path[*length += size] = 0;
    return true;
}

/* Appends to `path`, with the owner's folder in place of $ORIGIN. */
static bool expand(size_t *length, const char *text, const char *end, struct module *owner)
{
    while (text < end) {
        const size_t token = prefix(text, "${ORIGIN}") + prefix(text, "$ORIGIN");
        const char *part = token ? __dl_origin(owner) : text;
        if (!part || !append(length, part, token ? strlen(part) : 1))
            return false;
        text += token ? token : 1;
    }
    return true;
}

/* Keeps the first error that says more than that the file is elsewhere. */
static bool try_path(struct attempt *attempt, bool fits)
{
    const int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK; /* it may be a FIFO */
    attempt->fd = fits ? (int)__syscall(SYS_open, path, flags) : -ENAMETOOLONG;
    if (attempt->fd < 0 && attempt->fd != -ENOTDIR && attempt->error == ENOENT)
        attempt->error = -attempt->fd;
    return attempt->fd >= 0;
}

/* An empty entry of the list is the current folder. */
static bool try_folders(struct attempt *attempt, const char *list, struct module *owner)
{
    if (!list || !*list)
        return false;
    for (const char *end;; list = end + 1) {
        size_t length = 0;
        end = strchrnul(list, ':');
        bool fits = end == list ? append(&length, ".", 1) : expand(&length, list, end, owner);
        fits = fits && append(&length, "/", 1) &&
               append(&length, attempt->name, strlen(attempt->name));
        if (try_path(attempt, fits))
            return true;
        if (!*end)
            return false;
    }
}

/* Leaves the file's name in `path`. */
static bool open_file(struct attempt *attempt, struct module *asker)
{
    const char *name = attempt->name;
    size_t length = 0;
    if (strchr(name, '/'))
        return try_path(attempt, expand(&length, name, name + strlen(name), asker));
    if (!asker->tables.runpath)
        for (struct module *each = asker; each; each = each->parent)
            if (try_folders(attempt, each->tables.rpath, each))
                return true;
    return try_folders(attempt, library_path, &__dl_program) ||
           try_folders(attempt, asker->tables.runpath, asker) ||
           try_folders(attempt, default_path, asker);
}

static struct module *load(const struct attempt *attempt, const struct stat *file,
                           struct module *asker)
{
    struct module *module = __dl_load(attempt->fd, path);
    if (!module)
        return NULL;
    module->file = *file;
    module->parent = asker;
    const char *sought = strchr(attempt->name, '/') ? path : attempt->name;
    if ((module->sought = __dl_join("", 0, sought)) && (module->origin = folder_of(path)))
        return module;
    __dl_remove(module);
    return NULL;
}

static const char *advice(const char *name)
{
    if (!strcmp(name, cxx_library))
        return "; supply a signed copy, or link the program with occlum-c++";
    return ", or its folder is not granted";
}

/* A file that is there but may not be loaded gives NULL, and no error. */
struct module *__dl_find(const char *name, struct module *asker, bool may_load)
{
    struct module *module = by_name(name);
    if (module)
        return module;
    struct attempt attempt = {name, -1, ENOENT};
    if (!open_file(&attempt, asker)) {
        __dl_seterr("%s: cannot open shared object file: %s%s", name, strerror(attempt.error),
                    attempt.error == ENOENT ? advice(name) : "");
        return NULL;
    }
    struct stat file = {0};
    fstat(attempt.fd, &file); /* or else the loader says what is wrong */
    if (!(module = by_file(&file)) && may_load)
        module = load(&attempt, &file, asker);
    __syscall(SYS_close, attempt.fd);
    return module;
}
