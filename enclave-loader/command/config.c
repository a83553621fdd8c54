/*
 * --config. The TOML library is C++, and would slow every start and share the programs' address
 * space, so it runs in a program of its own: toml.cpp, which also describes what it prints.
 */
#include "options.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const char reader_name[] = "occlum-load-toml";

/* The length of the path's directory, with its last slash. */
static int directory_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash + 1 - path) : 0;
}

char *setting_path(const struct setting *setting, const char *path)
{
    const char *file = setting->file;
    bool as_it_is = !file || !path[0] || path[0] == '/' || !strcmp(file, "/dev/stdin") ||
                    !strncmp(file, "/dev/fd/", 8) || !strncmp(file, "/proc/self/fd/", 14);
    char *joined;
    if (asprintf(&joined, "%.*s%s", as_it_is ? 0 : directory_length(file), as_it_is ? "" : file,
                 path) < 0)
        joined = NULL;
    return needed(joined);
}

/* Beside a loader in a directory like /tmp, anybody could have put a file. Gives 0 or an errno. */
static int check_owner(const struct setting *place, const char *path)
{
    struct stat loader, reader;
    if (lstat(path, &reader) || stat("/proc/self/exe", &loader))
        return errno;
    if (reader.st_uid && reader.st_uid != loader.st_uid && reader.st_uid != geteuid())
        refuse(place, "%s belongs to another user than the loader does, and is not run", path);
    return 0;
}

/* Returns what it prints. */
static FILE *start_reader(const struct setting *place, pid_t *pid)
{
    char path[PATH_MAX + sizeof reader_name] = "";
    int ends[2], file = open(place->file, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    if (file < 0 || pipe2(ends, O_CLOEXEC))
        refuse(place, "%s", strerror(errno));
    if (readlink("/proc/self/exe", path, PATH_MAX) < 0)
        refuse(place, "/proc/self/exe: %s", strerror(errno));
    strcpy(path + directory_length(path), reader_name);

    posix_spawn_file_actions_t actions;
    int error = check_owner(place, path);
    if (error || (error = posix_spawn_file_actions_init(&actions)) ||
        (error = posix_spawn_file_actions_adddup2(&actions, file, STDIN_FILENO)) ||
        (error = posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO)) ||
        (error = posix_spawn(pid, path, &actions, NULL, (char *[]){path, NULL}, environ)))
        refuse(place, "to read it takes %s, which is built where g++ and toml++ are installed: %s",
               path, strerror(error));
    posix_spawn_file_actions_destroy(&actions);
    close(file);
    close(ends[1]);
    return needed(fdopen(ends[0], "r"));
}

struct record {
    char *line, *shape, *type, *key, *value;
};

static char *next_field(FILE *output, const struct setting *place)
{
    char *field = NULL;
    if (getdelim(&field, &(size_t){0}, 0, output) < 0)
        refuse(place, "%s stopped before the end of the file", reader_name);
    return field;
}

static bool is(const char *text, const char *expected)
{
    return !strcmp(text, expected);
}

/* Checks the value's kind against the option's. */
static void check(const struct setting *setting, const struct record *record)
{
    const struct known_option *option = setting->option;
    if (is(record->shape, "error"))
        refuse(setting, "%s", record->value);
    if (!option)
        refuse(setting, "unknown key %s: the keys are the options of --help, like max-threads",
               record->key);
    bool alone = is(record->shape, "value"), text = is(record->type, "string");
    bool scalar = text || is(record->type, "integer"), none = is(record->type, "none");
    if (option->kind == FLAG && !(alone && is(record->type, "boolean")))
        refuse(setting, "%s must be true or false", option->name);
    if (option->kind == SINGLE && !(alone && scalar))
        refuse(setting, "%s must be one string or whole number", option->name);
    if (option->kind == REPEATED && is(record->shape, "table") && is(option->name, "env")) {
        if (!scalar && !none)
            refuse(setting, "a variable's value must be a string or a whole number, and the "
                            "other keys must come before [env]");
    } else if (option->kind == REPEATED && (is(record->shape, "table") || !(text || none))) {
        refuse(setting, "%s must be a string or an array of strings", option->name);
    }
}

struct setting **config_read(const char *path, struct setting **end)
{
    pid_t reader;
    const struct setting whole = {.file = path};
    FILE *output = start_reader(&whole, &reader);
    for (bool last = false; !last;) {
        struct record record = {0};
        char **fields[] = {&record.line, &record.shape, &record.type, &record.key, &record.value};
        for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
            *fields[i] = next_field(output, &whole);
        struct setting setting = {NULL, option_named(record.key), record.value, path,
                                  strtoul(record.line, NULL, 10)};
        if (!(last = is(record.shape, "end")))
            check(&setting, &record);
        if (!last && !is(record.type, "none")) {
            bool off = is(record.type, "boolean") && is(record.value, "false");
            setting.text = off ? NULL : needed(strdup(record.value));
            *(*end = needed(malloc(sizeof setting))) = setting;
            end = &(*end)->next;
        }
        for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
            free(*fields[i]);
    }
    fclose(output);
    waitpid(reader, NULL, 0);
    return end;
}
