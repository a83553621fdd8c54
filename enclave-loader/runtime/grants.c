/* The public functions that grant directories and addresses. */
#include "grants.h"

#include "process/process.h"

#include <stdio.h>
#include <string.h>

static bool within(const char *path, const char *directory)
{
    size_t length = strlen(directory);
    return !strncmp(path, directory, length) && (path[length] == '/' || !path[length]);
}

/* Appends a path to a canonical one by its text alone. */
static bool append(char canonical[PATH_MAX], const char *path)
{
    for (size_t length; *(path += strspn(path, "/")); path += length) {
        size_t used = strlen(canonical);
        length = strcspn(path, "/");
        if (length == 2 && !memcmp(path, "..", 2) && used)
            *strrchr(canonical, '/') = 0;
        if (length <= 2 && !memcmp(path, "..", length))
            continue;
        if (used + length + 2 > PATH_MAX)
            return false;
        sprintf(canonical + used, "/%.*s", (int)length, path);
    }
    return true;
}

static bool host_directory(char canonical[PATH_MAX])
{
    char path[PATH_MAX];
    canonical[0] = 0;
    return !platform_path_current(path) && append(canonical, path);
}

static int grant_path(occlum_runtime *runtime, int (*make)(struct mount **, const char *, bool),
                      const char *host, const char *guest, unsigned flags, occlum_error *error)
{
    char path[PATH_MAX], cwd[PATH_MAX] = "";
    if (runtime->started || (flags & ~(unsigned)OCCLUM_READ_ONLY))
        return fail(error, "%s: a grant needs known flags, and must come before any start", host);
    if (guest && guest[0] != '/')
        return fail(error, "%s: the path that programs see must start with /", guest);
    if (!guest && host[0] != '/' && !host_directory(cwd))
        return fail(error, "%s: the current directory has no path", host);
    if (!append(strcpy(path, cwd), guest ? guest : host))
        return fail(error, "%s: %s", host, strerror(ENAMETOOLONG));

    struct mount *mount;
    int problem = make(&mount, host, flags & OCCLUM_READ_ONLY);
    if (problem == -EXDEV)
        return fail(error, "%s: this file system exposes the host, and cannot be granted", host);
    if (problem == -ENODEV)
        return fail(error, "%s: only a directory or a regular file can be granted", host);
    if (problem == -EMFILE)
        return fail(error, "%s: %s", host, platform_shortage_text(SHORT_OF_FILES));
    if (!problem && (problem = mounts_add(&runtime->mounts, path, mount)) == -EEXIST)
        return fail(error, "%s: granted twice", path[0] ? path : "/");

    /* So that "../data" leads there for programs too. */
    if (!problem && !within(cwd, path) && !mounts_point(&runtime->mounts, cwd))
        problem = -ENOMEM;
    return problem ? fail(error, "%s: %s", host, strerror(-problem)) : 0;
}

int grants_add(struct mounts *mounts, const char *guest, struct mount *mount, occlum_error *error)
{
    char path[PATH_MAX] = "";
    int problem = append(path, guest) ? mounts_add(mounts, path, mount) : (mount_free(mount), -ENAMETOOLONG);
    return problem ? fail(error, "%s: %s", guest, problem == -EEXIST ? "granted twice" : strerror(-problem))
                   : 0;
}

int occlum_grant_directory(occlum_runtime *runtime, const char *host, const char *guest,
                           unsigned flags, occlum_error *error)
{
    return grant_path(runtime, granted_new, host, guest, flags, error);
}

int occlum_grant_file(occlum_runtime *runtime, const char *host, const char *guest, unsigned flags,
                      occlum_error *error)
{
    return grant_path(runtime, granted_one_new, host, guest, flags, error);
}

/* Whether the path only leads to mounts. */
static bool is_on_the_way(const struct point *point, const char *path)
{
    for (size_t length; point && *path++; path += length)
        point = point_child(point, path, length = strcspn(path, "/"));
    return point && (!point->mount || (point->mount->standing != GRANTED && point->children));
}

/* Where programs see one of the host's canonical paths. False if it is in no granted directory. */
static bool find_in_view(const struct mounts *mounts, const char *host, char path[PATH_MAX])
{
    const struct mount *best = NULL;
    for (const struct mount *mount = mounts->list; mount; mount = mount->next) {
        const char *root = granted_host_path(mount);
        if (root && within(host, root) && (!best || within(root, granted_host_path(best))))
            best = mount;
    }
    return best && append(strcpy(path, best->point->path), host + strlen(granted_host_path(best)));
}

void grants_first_directory(const struct mounts *mounts, char path[PATH_MAX])
{
    char host[PATH_MAX];
    bool known = host_directory(host);
    if (!known || !find_in_view(mounts, host, path))
        strcpy(path, known && is_on_the_way(mounts->root, host) ? host : "");
}

void grants_program_path(const struct mounts *mounts, int file, const char *name,
                         char path[PATH_MAX])
{
    char host[PATH_MAX];
    const char *slash = strrchr(name, '/');
    if (platform_file_path(file, host) || !find_in_view(mounts, host, path))
        snprintf(path, PATH_MAX, "/%s", name[0] == '/' ? name + 1 : slash ? slash + 1 : name);
}

static int grant_endpoint(occlum_runtime *runtime, const char *text, bool listen,
                          occlum_error *error)
{
    if (runtime->started)
        return fail(error, "%s: a grant must come before any start", text);
    const char *problem = network_grant(&runtime->network, text, listen);
    return problem ? fail(error, "%s: %s", text, problem) : 0;
}

int occlum_grant_listen(occlum_runtime *runtime, const char *endpoint, occlum_error *error)
{
    return grant_endpoint(runtime, endpoint, true, error);
}

int occlum_grant_connect(occlum_runtime *runtime, const char *endpoint, occlum_error *error)
{
    return grant_endpoint(runtime, endpoint, false, error);
}
