/* Messages. Names come from files and programs, so nothing in them may act on a terminal. */
#include "process.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Replaces C0 and C1 control characters, the latter as UTF-8 has them. */
static void make_printable(char *text)
{
    for (unsigned char *at = (unsigned char *)text; *at; at++) {
        if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0)
            at[0] = at[1] = '?';
        else if (*at < ' ' || *at == 0x7f)
            *at = '?';
    }
}

/* A log that nobody reads must not keep a process from ending. */
static bool await_room(const struct process *process)
{
    struct pollfd log = {process->runtime->log_fd, POLLOUT, 0};
    while (poll(&log, 1, 1000) <= 0)
        if (process->exiting)
            return false;
    return true;
}

void log_line(const struct process *process, unsigned what, const char *format, ...)
{
    const occlum_runtime *runtime = process->runtime;
    if (!(runtime->log_what & what))
        return;
    char line[1024];
    int start = what == OCCLUM_LOG_CALLS
                    ? sprintf(line, "[%d] ", process->pid)
                    : sprintf(line, "%s%s: ", runtime->log_prefix, process->name);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + start, sizeof line - (size_t)start - 1, format, arguments);
    va_end(arguments);
    make_printable(line);
    size_t length = strlen(line);
    line[length] = '\n';
    if (!await_room(process) || write(runtime->log_fd, line, length + 1) < 0)
        return; /* there is nowhere left to say so */
}

int fail(occlum_error *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    make_printable(error->message);
    error->refused = 0;
    return -1;
}
