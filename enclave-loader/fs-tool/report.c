/* Messages, progress, and ending early. */
#include "fs-tool/tool.h"

#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>
#include <wchar.h>
#include <wctype.h>

static void (*undo)(void);
static volatile sig_atomic_t stopped_by;
static bool line_is_open;

/* These reorder the text around them. */
static bool is_directional(wchar_t c)
{
    return c == 0x61c || c == 0x200e || c == 0x200f || (c >= 0x202a && c <= 0x202e) ||
           (c >= 0x2066 && c <= 0x2069);
}

void put_text(const char *text, FILE *stream)
{
    for (size_t length; *text; text += length) {
        wchar_t c;
        length = mbrtowc(&c, text, strnlen(text, MB_LEN_MAX), &(mbstate_t){0});
        if (length <= MB_LEN_MAX && iswprint((wint_t)c) && c != '\\' && !is_directional(c)) {
            fwrite(text, 1, length, stream);
        } else {
            fprintf(stream, *text == '\\' ? "\\\\" : "\\x%02x", (unsigned char)*text);
            length = 1;
        }
    }
}

static void say_list(const char *format, va_list arguments)
{
    char text[3 * PATH_MAX];
    vsnprintf(text, sizeof text, format, arguments);
    flockfile(stderr);
    progress_end();
    fputs("occlum-fs: ", stderr);
    put_text(text, stderr);
    fputc('\n', stderr);
    funlockfile(stderr);
}

void say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say_list(format, arguments);
    va_end(arguments);
}

void give_up(void)
{
    progress_end();
    if (undo)
        undo();
    fflush(stdout);
    if (stopped_by) {
        signal(stopped_by, SIG_DFL);
        raise(stopped_by);
    }
    _exit(EXIT_FAILED);
}

void die(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    say_list(format, arguments);
    va_end(arguments);
    give_up();
}

long must(long result, const char *subject)
{
    return must_efs(result < 0 ? -errno : result, subject);
}

long must_efs(long result, const char *subject)
{
    if (result < 0)
        die("%s: %s", subject, strerror((int)-result));
    return result;
}

void *needed(void *allocated)
{
    if (!allocated)
        die("out of memory");
    return allocated;
}

static void note_signal(int signal)
{
    stopped_by = signal;
}

void undo_with(void (*function)(void))
{
    static const int signals[] = {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM};
    undo = function;
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        struct sigaction action;
        if (!sigaction(signals[i], NULL, &action) && action.sa_handler != SIG_IGN)
            sigaction(signals[i], &(struct sigaction){.sa_handler = note_signal, .sa_flags = SA_RESTART}, NULL);
    }
}

void keep_the_work(void)
{
    undo = NULL;
}

static int64_t milliseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* A terminal gets one line that is redrawn, and a log a line now and then. */
void progress(uint64_t done, uint64_t total)
{
    static int64_t due, interval;
    if (stopped_by)
        give_up();
    if (!interval) {
        interval = isatty(STDERR_FILENO) ? 200 : 5000;
        due = given.progress ? 0 : milliseconds() + (interval > 500 ? interval : 500);
    }
    if (given.quiet || !total || milliseconds() < due)
        return;
    due = milliseconds() + interval;
    line_is_open = isatty(STDERR_FILENO);
    done = done < total ? done : total;
    fprintf(stderr, "%socclum-fs: %.0f%%, %.1f of %.1f MiB%s", line_is_open ? "\r" : "",
            100.0 * (double)done / (double)total, (double)done / (1 << 20), (double)total / (1 << 20),
            line_is_open ? "" : "\n");
}

void progress_end(void)
{
    if (line_is_open)
        fputs("\r\033[K", stderr);
    line_is_open = false;
}
