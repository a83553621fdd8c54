#include "base/log.h"
#include "platform/platform.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_EXPLANATIONS = 1000, EXPLANATION_SIZE = 800 };

struct explanation {
    struct explanation *next;
    char text[];
};

/* What this thread's system call has to explain. */
static _Thread_local struct {
    bool wanted;
    struct explanation *noted;
} present __attribute__((tls_model("initial-exec")));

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

bool explaining(void)
{
    return present.wanted && !present.noted;
}

void explain(const char *format, ...)
{
    if (!explaining() || !(present.noted = malloc(sizeof *present.noted + EXPLANATION_SIZE)))
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(present.noted->text, EXPLANATION_SIZE, format, arguments);
    va_end(arguments);
}

void explain_begin(void)
{
    present.wanted = true;
}

/* Takes over the explanation if it is new, and returns how many there now are. Otherwise 0. */
static int remember(struct log *log, struct explanation *new)
{
    int count = 0;
    mutex_lock(&log->mutex);
    const struct explanation *old = log->explained;
    while (old && strcmp(old->text, new->text))
        old = old->next;
    if (!old && log->explained_count < MAX_EXPLANATIONS) {
        new->next = log->explained;
        log->explained = new;
        count = ++log->explained_count;
    }
    mutex_unlock(&log->mutex);
    return count;
}

void explain_end(const struct log_source *source, bool failed)
{
    struct explanation *noted = present.noted;
    present.wanted = false;
    present.noted = NULL;
    int count = noted && failed ? remember(source->log, noted) : 0;
    if (count)
        log_line(source, OCCLUM_LOG_DENIALS, "%s", noted->text);
    else
        free(noted);
    if (count == MAX_EXPLANATIONS)
        log_line(source, OCCLUM_LOG_DENIALS, "that makes %d explanations: no more follow", count);
}

void log_free(struct log *log)
{
    for (struct explanation *each; (each = log->explained); free(each))
        log->explained = each->next;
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
