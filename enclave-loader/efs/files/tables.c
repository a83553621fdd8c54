/* All of the SQL. Names reach it only as bound blobs. */
#include "efs/files/files.h"

#include <sqlite3.h>
#include <stdio.h>

static const char settings[] = "PRAGMA page_size = 4096; PRAGMA locking_mode = EXCLUSIVE;"
                               "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;"
                               "PRAGMA temp_store = MEMORY; PRAGMA secure_delete = OFF;";

static const char schema[] =
    "PRAGMA auto_vacuum = FULL;"
    "CREATE TABLE inodes(inode INTEGER PRIMARY KEY, record BLOB);"
    "CREATE TABLE orphans(inode INTEGER PRIMARY KEY);"
    "CREATE TABLE names(directory INTEGER, place INTEGER, inode INTEGER, type INTEGER, name BLOB,"
    " PRIMARY KEY(directory, place)) WITHOUT ROWID;";

#define STATEMENTS(X)                                                                              \
    X(BEGIN, "BEGIN")                                                                              \
    X(END, "COMMIT")                                                                               \
    X(INODES_GET, "SELECT record FROM inodes WHERE inode = ?")                                     \
    X(INODES_NEXT, "SELECT inode FROM inodes WHERE inode > ? ORDER BY inode LIMIT 1")              \
    X(INODES_ADD, "INSERT INTO inodes VALUES(?, ?)")                                               \
    X(INODES_SET, "UPDATE inodes SET record = ?2 WHERE inode = ?1")                                \
    X(INODES_DELETE, "DELETE FROM inodes WHERE inode = ?")                                         \
    X(ORPHANS_NEXT, "SELECT inode FROM orphans WHERE inode > ? ORDER BY inode LIMIT 1")            \
    X(ORPHANS_ADD, "INSERT INTO orphans VALUES(?)")                                                \
    X(ORPHANS_DELETE, "DELETE FROM orphans WHERE inode = ?")                                       \
    X(NAMES_GET, "SELECT * FROM names WHERE directory = ? AND place = ?")                          \
    X(NAMES_EACH, "SELECT * FROM names WHERE directory = ? AND place >= ? ORDER BY place")         \
    X(NAMES_SEARCH, "SELECT * FROM names WHERE inode = ?")                                         \
    X(NAMES_PUT, "REPLACE INTO names VALUES(?, ?, ?, ?, ?)")                                       \
    X(NAMES_DELETE, "DELETE FROM names WHERE directory = ? AND place = ?")

#define LABEL(label, text) label,
#define TEXT(label, text) text,
enum statement { STATEMENTS(LABEL) STATEMENT_COUNT };
static const char *const texts[] = {STATEMENTS(TEXT)};

struct tables {
    sqlite3_vfs vfs;
    char vfs_name[32];
    sqlite3 *database;
    sqlite3_stmt *statements[STATEMENT_COUNT];
};

/* The parameters of a statement: numbers, then perhaps a blob. */
struct values {
    int count;
    int64_t numbers[4];
    const void *blob;
    size_t size;
};

static int error_of(struct efs *fs, int code)
{
    if (code == SQLITE_NOMEM)
        return -ENOMEM;
    if (code == SQLITE_IOERR)
        return -EIO; /* the store has said why */
    return say(&fs->store, -EIO, "the image's tables cannot be used: %s", sqlite3_errstr(code));
}

int tables_open(struct efs *fs, bool create, uint64_t cache)
{
    struct tables *tables = fs->tables = calloc(1, sizeof *tables);
    if (!tables)
        return -ENOMEM;
    char cache_size[64];
    snprintf(cache_size, sizeof cache_size, "PRAGMA cache_size = -%d",
             (int)MIN(cache >> 10, 1 << 20));
    snprintf(tables->vfs_name, sizeof tables->vfs_name, "efs-%p", (void *)fs);
    database_vfs(&tables->vfs, tables->vfs_name, fs);

    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_PRIVATECACHE;
    int code = sqlite3_vfs_register(&tables->vfs, false);
    if (!code)
        code = sqlite3_open_v2("tables", &tables->database, flags, tables->vfs_name);
    const char *scripts[] = {settings, cache_size, create ? schema : ""};
    for (size_t i = 0; !code && i < sizeof scripts / sizeof *scripts; i++)
        code = sqlite3_exec(tables->database, scripts[i], NULL, NULL, NULL);
    for (int i = 0; !code && i < STATEMENT_COUNT; i++)
        code = sqlite3_prepare_v3(tables->database, texts[i], -1, SQLITE_PREPARE_PERSISTENT,
                                  &tables->statements[i], NULL);
    return code ? error_of(fs, code) : 0;
}

void tables_close(struct efs *fs)
{
    struct tables *tables = fs->tables;
    if (!tables)
        return;
    for (int i = 0; i < STATEMENT_COUNT; i++)
        sqlite3_finalize(tables->statements[i]);
    sqlite3_close(tables->database);
    sqlite3_vfs_unregister(&tables->vfs);
    free(tables);
}

/* Runs a statement, and gives each row to `take` until it returns false. With none: -ENOENT. */
static int run(struct efs *fs, enum statement which, struct values values,
               bool (*take)(void *context, sqlite3_stmt *row), void *context)
{
    sqlite3_stmt *statement = fs->tables->statements[which];
    for (int i = 0; i < values.count; i++)
        sqlite3_bind_int64(statement, i + 1, values.numbers[i]);
    if (values.blob)
        sqlite3_bind_blob(statement, values.count + 1, values.blob, values.size, SQLITE_STATIC);
    int code, result = -ENOENT;
    while ((code = sqlite3_step(statement)) == SQLITE_ROW) {
        result = 0;
        if (!take || !take(context, statement))
            break;
    }
    int last = sqlite3_reset(statement); /* which also tells if a column lacked memory */
    if (code == SQLITE_ROW || code == SQLITE_DONE)
        code = last;
    return code ? error_of(fs, code) : result;
}

/* With no journal, what a failed write leaves is unknown. */
static int change(struct efs *fs, enum statement which, struct values values)
{
    if (fs->store.stopped || run(fs, which, values, NULL, NULL) != -ENOENT)
        return stop(&fs->store, "a change to the tables failed");
    return 0;
}

static struct values one(uint64_t number)
{
    return (struct values){.count = 1, .numbers = {number}};
}

static struct values two(uint64_t first, int64_t second)
{
    return (struct values){.count = 2, .numbers = {first, second}};
}

int tables_begin(struct efs *fs)
{
    return change(fs, BEGIN, (struct values){0});
}

int tables_end(struct efs *fs)
{
    return change(fs, END, (struct values){0});
}

/* Gives the length that it copied. */
static size_t copy_blob(void *to, size_t room, sqlite3_stmt *row, int column)
{
    const void *blob = sqlite3_column_blob(row, column);
    size_t size = blob ? MIN((size_t)sqlite3_column_bytes(row, column), room) : 0;
    if (size)
        memcpy(to, blob, size);
    return size;
}

static bool take_record(void *record, sqlite3_stmt *row)
{
    memset(record, 0, sizeof(struct record));
    copy_blob(record, sizeof(struct record), row, 0);
    return false;
}

static bool take_number(void *number, sqlite3_stmt *row)
{
    *(uint64_t *)number = sqlite3_column_int64(row, 0);
    return false;
}

int inodes_get(struct efs *fs, uint64_t inode, struct record *record)
{
    int error = run(fs, INODES_GET, one(inode), take_record, record);
    if (!error && (record->contents.height > MAX_HEIGHT || (uint64_t)record->size > EFS_MAX_FILE))
        return error_of(fs, SQLITE_CORRUPT);
    return error;
}

int inodes_next(struct efs *fs, uint64_t *inode)
{
    return run(fs, INODES_NEXT, one(*inode), take_number, inode);
}

int inodes_add(struct efs *fs, uint64_t inode, const struct record *record)
{
    return change(fs, INODES_ADD, (struct values){1, {inode}, record, sizeof *record});
}

int inodes_set(struct efs *fs, uint64_t inode, const struct record *record)
{
    return change(fs, INODES_SET, (struct values){1, {inode}, record, sizeof *record});
}

int inodes_delete(struct efs *fs, uint64_t inode)
{
    return change(fs, INODES_DELETE, one(inode));
}

int orphans_next(struct efs *fs, uint64_t *inode)
{
    return run(fs, ORPHANS_NEXT, one(*inode), take_number, inode);
}

int orphans_add(struct efs *fs, uint64_t inode)
{
    return change(fs, ORPHANS_ADD, one(inode));
}

int orphans_delete(struct efs *fs, uint64_t inode)
{
    return change(fs, ORPHANS_DELETE, one(inode));
}

static bool take_name(void *context, sqlite3_stmt *row)
{
    struct name *name = context;
    name->directory = sqlite3_column_int64(row, 0);
    name->place = sqlite3_column_int64(row, 1);
    name->inode = sqlite3_column_int64(row, 2);
    name->type = sqlite3_column_int(row, 3);
    name->text[copy_blob(name->text, NAME_MAX, row, 4)] = '\0';
    return false;
}

int names_get(struct efs *fs, uint64_t directory, int64_t place, struct name *name)
{
    return run(fs, NAMES_GET, two(directory, place), take_name, name);
}

int names_search(struct efs *fs, uint64_t inode, struct name *name)
{
    return run(fs, NAMES_SEARCH, one(inode), take_name, name);
}

int names_put(struct efs *fs, const struct name *name)
{
    struct values values = {
        4, {name->directory, name->place, name->inode, name->type}, name->text, strlen(name->text)};
    return change(fs, NAMES_PUT, values);
}

int names_delete(struct efs *fs, const struct name *name)
{
    return change(fs, NAMES_DELETE, two(name->directory, name->place));
}

struct taker {
    bool (*take)(void *context, const struct name *name);
    void *context;
};

static bool pass_name(void *context, sqlite3_stmt *row)
{
    const struct taker *taker = context;
    struct name name;
    take_name(&name, row);
    return taker->take(taker->context, &name);
}

int names_each(struct efs *fs, uint64_t directory, int64_t place,
               bool (*take)(void *context, const struct name *name), void *context)
{
    return run(fs, NAMES_EACH, two(directory, place), pass_name, &(struct taker){take, context});
}

static int note_verdict(void *sound, int count, char **columns, char **titles)
{
    (void)titles;
    *(bool *)sound = count == 1 && columns[0] && !strcmp(columns[0], "ok");
    return 0;
}

bool tables_are_sound(struct efs *fs)
{
    bool sound = false;
    const char *text = "PRAGMA integrity_check(1)";
    return !sqlite3_exec(fs->tables->database, text, note_verdict, &sound, NULL) && sound;
}
