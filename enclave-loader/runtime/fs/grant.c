/* The directories and devices that the host has granted. They are fixed once a process runs. */
#include "process/process.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statfs.h>
#include <unistd.h>

/* These file systems show or control the host's memory, so no grant reaches into them. */
bool exposes_host(int file)
{
    struct statfs status;
    if (fstatfs(file, &status))
        return true;
    switch (status.f_type) {
    case PROC_SUPER_MAGIC:
    case SYSFS_MAGIC:
    case DEBUGFS_MAGIC:
    case TRACEFS_MAGIC:
    case CGROUP_SUPER_MAGIC:
    case CGROUP2_SUPER_MAGIC:
    case BPF_FS_MAGIC:
    case BINFMTFS_MAGIC:
    case SECURITYFS_MAGIC:
    case SELINUX_MAGIC:
    case EFIVARFS_MAGIC:
    case PSTOREFS_MAGIC:
    case HUGETLBFS_MAGIC: /* a mapping is rounded up to a huge page, and could cover a guard */
        return true;
    default:
        return false;
    }
}

const struct grant *grant_at(const occlum_runtime *runtime, const char *path)
{
    const struct grant *grant = runtime->grants;
    while (grant && strcmp(grant->guest, path))
        grant = grant->next;
    return grant;
}

/* The rest of the grant's path, if it lies strictly beneath `path`. */
const char *grant_beneath(const struct grant *grant, const char *path)
{
    size_t length = strlen(path);
    bool beneath = !strncmp(grant->guest, path, length) && grant->guest[length] == '/';
    return beneath ? grant->guest + length + 1 : NULL;
}

static bool within(const char *path, const char *directory)
{
    size_t length = strlen(directory);
    return path && !strncmp(path, directory, length) && (path[length] == '/' || !path[length]);
}

/* Whether the path is on the way to a grant, from the root or from where that was named. */
bool leads_to_grant(const occlum_runtime *runtime, const char *path)
{
    const struct grant *grant = runtime->grants;
    while (grant && !grant_beneath(grant, path) && !within(grant->from, path))
        grant = grant->next;
    return grant;
}

static void grant_free(struct grant *grant)
{
    if (grant->directory >= 0)
        close(grant->directory);
    free(grant->guest);
    free(grant->host);
    free(grant->from);
    free(grant);
}

static int add(occlum_runtime *runtime, const char *host, const char *guest, const char *device,
               bool read_only)
{
    struct grant *grant = malloc(sizeof *grant);
    if (!grant)
        return -ENOMEM;
    *grant = (struct grant){runtime->grants, strdup(guest), NULL, NULL, device, -1, read_only};
    grant->directory = open(host, O_PATH | O_DIRECTORY | O_CLOEXEC);
    int error = grant->directory < 0 ? -errno : 0;
    if (!error && (!grant->guest || (!device && !(grant->host = realpath(host, NULL)))))
        error = -ENOMEM;
    if (!error && exposes_host(grant->directory))
        error = -EXDEV;
    if (error) {
        grant_free(grant);
        return error;
    }
    if (grant->host && !strcmp(grant->host, "/"))
        grant->host[0] = 0;
    runtime->grants = grant;
    return 0;
}

int grant_devices(occlum_runtime *runtime)
{
    static const char *const devices[] = {"/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"};
    int error = 0;
    for (size_t i = 0; i < sizeof devices / sizeof *devices && !error; i++)
        error = add(runtime, "/dev", devices[i], devices[i] + strlen("/dev/"), true);
    return error;
}

void grants_free(occlum_runtime *runtime)
{
    for (struct grant *grant; (grant = runtime->grants); grant_free(grant))
        runtime->grants = grant->next;
    endpoints_free(runtime);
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

int occlum_grant_directory(occlum_runtime *runtime, const char *host, const char *guest,
                           unsigned flags, occlum_error *error)
{
    char path[PATH_MAX] = "", cwd[PATH_MAX];
    if (runtime->started || (flags & ~(unsigned)OCCLUM_READ_ONLY))
        return fail(error, "%s: a grant needs known flags, and must come before any start", host);
    if (guest && guest[0] != '/')
        return fail(error, "%s: the path that programs see must start with /", guest);
    if (!guest && host[0] != '/' && !(getcwd(cwd, sizeof cwd) && append(path, cwd)))
        return fail(error, "%s: the current directory has no path", host);
    if (!append(path, guest ? guest : host))
        return fail(error, "%s: %s", host, strerror(ENAMETOOLONG));
    if (grant_at(runtime, path))
        return fail(error, "%s: granted twice", path[0] ? path : "/");
    int problem = add(runtime, host, path, NULL, flags & OCCLUM_READ_ONLY);
    if (problem == -EXDEV)
        return fail(error, "%s: this file system exposes the host, and cannot be granted", host);
    if (problem)
        return fail(error, "%s: %s", host, strerror(-problem));
    if (!guest && host[0] != '/' && !within(cwd, path) && !within(path, cwd))
        runtime->grants->from = strdup(cwd);
    return 0;
}

/* The host's current directory as programs see it, or the root if they cannot. */
void first_cwd(const occlum_runtime *runtime, char cwd[PATH_MAX])
{
    char host[PATH_MAX];
    const struct grant *best = NULL;
    cwd[0] = 0;
    if (!getcwd(host, sizeof host))
        return;
    for (const struct grant *grant = runtime->grants; grant; grant = grant->next)
        if (grant->host && within(host, grant->host) && (!best || within(grant->host, best->host)))
            best = grant;
    if (best && !(append(cwd, best->guest) && append(cwd, host + strlen(best->host))))
        cwd[0] = 0;
    if (!best && leads_to_grant(runtime, host))
        strcpy(cwd, host);
}
