/* New files. Where the file system allows, not even a kill leaves a part of one behind. */
#include "fs-tool/tool.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char temporary[PATH_MAX + 16];
static struct stat identity; /* of the file of that name */

void refuse_existing(const char *path)
{
    struct stat status;
    if (!lstat(path, &status))
        die("%s exists already, and is not overwritten", path);
    must(errno == ENOENT ? 0 : -1, path);
}

static int open_directory_of(const char *path, int flags)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    return open(dirname(copy), flags | O_CLOEXEC, 0600);
}

void sync_directory_of(const char *path)
{
    int directory = open_directory_of(path, O_RDONLY);
    if (directory >= 0) {
        must(fsync(directory) && errno != EINVAL ? -1 : 0, path);
        close(directory);
    }
}

static void remove_temporary(void)
{
    unlink(temporary);
}

int output_begin(const char *path)
{
    refuse_existing(path);
    int file = open_directory_of(path, O_TMPFILE | O_RDWR);
    if (file >= 0)
        return file;
    undo_with(remove_temporary);
    snprintf(temporary, sizeof temporary, "%s.XXXXXX", path);
    file = (int)must(mkostemp(temporary, O_CLOEXEC), path);
    must(fstat(file, &identity), path);
    return file;
}

bool is_the_output(const struct stat *status)
{
    return *temporary && status->st_dev == identity.st_dev && status->st_ino == identity.st_ino;
}

void output_finish(int file, const char *path)
{
    char name[32];
    sprintf(name, "/proc/self/fd/%d", file);
    must(fsync(file), path);
    if (!*temporary)
        must(linkat(AT_FDCWD, name, AT_FDCWD, path, AT_SYMLINK_FOLLOW), path);
    else if (renameat2(AT_FDCWD, temporary, AT_FDCWD, path, RENAME_NOREPLACE))
        must(link(temporary, path) ? -1 : unlink(temporary), path);
    keep_the_work();
    close(file);
    sync_directory_of(path);
}
