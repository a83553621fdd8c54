/*
 * SQLite's file is a tree of the store. So it sees only pages that are authentic and of one commit,
 * needs no journal, lock or sync of its own, and never calls the host.
 */
#include "efs/files/files.h"

#include <sqlite3.h>

#define UNUSED __attribute__((unused))

struct database {
    sqlite3_file file;
    struct efs *fs;
};

static struct efs *fs_of(sqlite3_file *file)
{
    return ((struct database *)file)->fs;
}

static int read_bytes(sqlite3_file *file, void *bytes, int size, sqlite3_int64 offset)
{
    struct efs *fs = fs_of(file);
    const uint8_t *page;
    int error = tree_read(&fs->tables_tree, offset / EFS_BLOCK, 1, &page);
    if (error || offset % EFS_BLOCK + size > EFS_BLOCK)
        return error == -ENOMEM ? SQLITE_IOERR_NOMEM : SQLITE_IOERR_READ;
    if (page)
        memcpy(bytes, page + offset % EFS_BLOCK, size);
    else
        memset(bytes, 0, size);
    return (uint64_t)offset < fs->store.commit.tables_size ? SQLITE_OK : SQLITE_IOERR_SHORT_READ;
}

static int write_page(sqlite3_file *file, const void *bytes, int size, sqlite3_int64 offset)
{
    struct efs *fs = fs_of(file);
    uint8_t *page;
    if (size != EFS_BLOCK || offset % EFS_BLOCK ||
        tree_replace(&fs->tables_tree, offset / EFS_BLOCK, &page))
        return SQLITE_IOERR_WRITE;
    memcpy(page, bytes, EFS_BLOCK);
    fs->store.commit.tables_size = MAX(fs->store.commit.tables_size, (uint64_t)offset + size);
    return SQLITE_OK;
}

/* SQLite moves its free pages to the end and cuts them off, so files can have their blocks. */
static int truncate_file(sqlite3_file *file, sqlite3_int64 size)
{
    struct efs *fs = fs_of(file);
    if (size % EFS_BLOCK || tree_cut(&fs->tables_tree, size / EFS_BLOCK, UINT64_MAX))
        return SQLITE_IOERR_TRUNCATE;
    fs->store.commit.tables_size = size;
    return SQLITE_OK;
}

static int get_size(sqlite3_file *file, sqlite3_int64 *size)
{
    *size = fs_of(file)->store.commit.tables_size;
    return SQLITE_OK;
}

static int nothing(UNUSED sqlite3_file *file)
{
    return 0;
}

static int ignore(UNUSED sqlite3_file *file, UNUSED int how)
{
    return SQLITE_OK;
}

static int is_reserved(UNUSED sqlite3_file *file, int *answer)
{
    *answer = false;
    return SQLITE_OK;
}

static int control(UNUSED sqlite3_file *file, UNUSED int request, UNUSED void *argument)
{
    return SQLITE_NOTFOUND;
}

static const sqlite3_io_methods methods = {
    .iVersion = 1,
    .xClose = nothing,
    .xRead = read_bytes,
    .xWrite = write_page,
    .xTruncate = truncate_file,
    .xSync = ignore,
    .xFileSize = get_size,
    .xLock = ignore,
    .xUnlock = ignore,
    .xCheckReservedLock = is_reserved,
    .xFileControl = control,
    .xSectorSize = nothing,
    .xDeviceCharacteristics = nothing,
};

static int open_file(sqlite3_vfs *vfs, UNUSED const char *name, sqlite3_file *file, int flags,
                     int *granted)
{
    bool is_main = flags & SQLITE_OPEN_MAIN_DB;
    *(struct database *)file = (struct database){{is_main ? &methods : NULL}, vfs->pAppData};
    if (granted)
        *granted = flags;
    return is_main ? SQLITE_OK : SQLITE_CANTOPEN;
}

static int delete_file(UNUSED sqlite3_vfs *vfs, UNUSED const char *name, UNUSED int sync)
{
    return SQLITE_OK;
}

static int exists(UNUSED sqlite3_vfs *vfs, UNUSED const char *name, UNUSED int flags, int *answer)
{
    *answer = false;
    return SQLITE_OK;
}

static int full_name(UNUSED sqlite3_vfs *vfs, const char *name, int size, char *full)
{
    sqlite3_snprintf(size, full, "%s", name);
    return SQLITE_OK;
}

void database_vfs(sqlite3_vfs *vfs, const char *name, struct efs *fs)
{
    *vfs = (sqlite3_vfs){
        .iVersion = 1,
        .szOsFile = sizeof(struct database),
        .mxPathname = 64,
        .zName = name,
        .pAppData = fs,
        .xOpen = open_file,
        .xDelete = delete_file,
        .xAccess = exists,
        .xFullPathname = full_name,
    };
}
