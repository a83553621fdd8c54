#include "keys/anchor.h"
#include "keys/external.h"
#include "keys/key.h"
#include "keys/problem.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { SIZE = OCCLUM_FS_ANCHOR_SIZE, MAX_TEXT = 4096 };

static int report(const occlum_error *error)
{
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, error->message);
    return -EIO;
}

/* A Ctrl-C that is meant for the program must not spoil the last commit. */
static long run(const char *source, const char *verb, const char *input, char output[MAX_TEXT],
                occlum_error *error)
{
    if (!key_command(source))
        return problem(error, "an anchor is a file or cmd:COMMAND: nothing else can keep it");
    const struct external command = {"anchor", key_command(source), verb, input, true};
    return external_run(&command, output, MAX_TEXT, error);
}

static long read_file(const char *path, char text[MAX_TEXT], occlum_error *error)
{
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    long length = file >= 0 ? read(file, text, MAX_TEXT - 1) : errno == ENOENT ? 0 : -1;
    if (length < 0)
        problem(error, "%s: %s", path, strerror(errno));
    if (file >= 0)
        close(file);
    return length;
}

int anchor_load(void *source, uint8_t *anchor)
{
    char text[MAX_TEXT] = "";
    occlum_error error = {0};
    size_t size;
    const char *path = key_file(source);
    long length = path ? read_file(path, text, &error) : run(source, "get", "", text, &error);
    if (length < 0)
        return report(&error);
    if (!sodium_hex2bin(anchor, SIZE, text, (size_t)length, " \t\r\n", &size, NULL) && size == SIZE)
        return 0;
    if (strspn(text, " \t\r\n") == (size_t)length)
        return -ENOENT;
    problem(&error, "%s: not an anchor", path ? path : "the anchor command's output");
    return report(&error);
}

/* Writes the text, if there is any, and syncs. Returns 0 or an errno. */
static int make_durable(const char *path, int flags, const char *text)
{
    int file = open(path, flags | O_CLOEXEC, 0600);
    if (file < 0)
        return errno;
    errno = ENOSPC; /* for a short write */
    bool written = !text || write(file, text, strlen(text)) == (long)strlen(text);
    int failure = written && !fsync(file) ? 0 : errno;
    close(file);
    return failure;
}

static int replace_file(const char *given, const char *text, occlum_error *error)
{
    char path[PATH_MAX], temporary[PATH_MAX + 16];
    if (!realpath(given, path))
        snprintf(path, sizeof path, "%s", given);
    sprintf(temporary, "%s.occlum-new", path);
    unlink(temporary);
    int failure = make_durable(temporary, O_WRONLY | O_CREAT | O_EXCL, text);
    if (!failure && rename(temporary, path))
        failure = errno;
    if (failure)
        unlink(temporary);
    else
        failure = make_durable(dirname(path), O_RDONLY | O_DIRECTORY, NULL);
    return failure ? problem(error, "%s: %s", given, strerror(failure)) : 0;
}

int anchor_store(void *source, const uint8_t *anchor)
{
    char text[2 * SIZE + 2], ignored[MAX_TEXT];
    occlum_error error = {0};
    const char *path = key_file(source);
    strcat(sodium_bin2hex(text, sizeof text, anchor, SIZE), "\n");
    long result = path ? replace_file(path, text, &error) : run(source, "put", text, ignored, &error);
    return result < 0 ? report(&error) : 0;
}
