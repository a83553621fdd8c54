#include "keys/reach.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_LINKS = 40 }; /* Linux's */

bool lies_in(const char *file, const char *place)
{
    char path[PATH_MAX], copy[PATH_MAX];
    struct stat wanted, status;
    snprintf(copy, sizeof copy, "%s", file);
    bool known = !stat(place, &wanted) && (realpath(file, path) || realpath(dirname(copy), path));
    for (char *at = path; known; at = dirname(at)) {
        if (!stat(at, &status) && status.st_dev == wanted.st_dev && status.st_ino == wanted.st_ino)
            return true;
        known = strcmp(at, "/");
    }
    return false;
}

/* Takes the names from the last to the first, and those in each link's text too. */
static bool has_name_in(const char *file, const char *place, int *links)
{
    char path[PATH_MAX], target[PATH_MAX], next[2 * PATH_MAX];
    snprintf(path, sizeof path, "%.*s", PATH_MAX - 1, file);
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/';)
        path[--length] = 0;
    for (char *at = path; at[strspn(at, "/")] && strcmp(at, ".");) {
        const char *slash = strrchr(at, '/'), *name = slash ? slash + 1 : at;
        const bool is_dots = !strcmp(name, ".") || !strcmp(name, "..");
        const long length = readlink(at, target, sizeof target - 1);
        at = dirname(at);
        if (!is_dots && lies_in(at, place))
            return true;
        if (length <= 0 || ++*links > MAX_LINKS)
            continue;
        snprintf(next, sizeof next, "%s/%.*s", *target == '/' ? "" : at, (int)length, target);
        if (has_name_in(next, place, links))
            return true;
    }
    return false;
}

bool leads_through(const char *file, const char *place)
{
    return lies_in(file, place) || has_name_in(file, place, &(int){0});
}
