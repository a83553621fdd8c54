#include "base/log.h"
#include "platform/platform.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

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

void log_line(const struct log_source *source, unsigned what, const char *format, ...)
{
    const struct log *log = source->log;
    if (!(log->what & what))
        return;
    char line[1024];
    int start = what == OCCLUM_LOG_CALLS ? sprintf(line, "[%d] ", source->id)
                                         : sprintf(line, "%s%s: ", log->prefix, source->name);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + start, sizeof line - (size_t)start - 1, format, arguments);
    va_end(arguments);
    make_printable(line);
    size_t length = strlen(line);
    line[length] = '\n';
    platform_log(log->file, line, length + 1, source->given_up);
}

void log_shortage(const struct log_source *source, int error)
{
    enum shortage shortage = platform_take_shortage(error);
    if (shortage && !(atomic_fetch_or(&source->log->shortages, 1u << shortage) >> shortage & 1))
        log_line(source, OCCLUM_LOG_FAULTS, "%s", platform_shortage_text(shortage));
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
