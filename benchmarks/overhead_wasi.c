/* The least that SQLite 3.40, which predates WASI support, needs for a database in memory. */
#include <sqlite3.h>
#include <string.h>
#include <time.h>

static int open_file(sqlite3_vfs *vfs, const char *name, sqlite3_file *file, int flags, int *out)
{
    (void)vfs, (void)name, (void)file, (void)flags, (void)out;
    return SQLITE_CANTOPEN;
}

static int delete_file(sqlite3_vfs *vfs, const char *name, int sync)
{
    (void)vfs, (void)name, (void)sync;
    return SQLITE_OK;
}

static int randomness(sqlite3_vfs *vfs, int size, char *bytes)
{
    (void)vfs;
    memset(bytes, 0, (size_t)size);
    return size;
}

static int now(sqlite3_vfs *vfs, double *days)
{
    (void)vfs;
    *days = (double)time(NULL) / 86400 + 2440587.5;
    return SQLITE_OK;
}

int sqlite3_os_init(void)
{
    static sqlite3_vfs vfs = {.iVersion = 1, .szOsFile = sizeof(sqlite3_file), .mxPathname = 512,
                              .zName = "none", .xOpen = open_file, .xRandomness = randomness,
                              .xDelete = delete_file, .xCurrentTime = now};
    return sqlite3_vfs_register(&vfs, 1);
}

int sqlite3_os_end(void) { return SQLITE_OK; }
