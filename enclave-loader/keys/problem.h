/* What occlum-load and occlum-fs say of a key, an anchor or a command that they cannot use. */
#ifndef KEYS_PROBLEM_H
#define KEYS_PROBLEM_H

#include "occlum_runtime.h"

#include <stdarg.h>
#include <stdio.h>

/* Fills in the error, with no control characters, and returns -1. */
__attribute__((format(printf, 2, 3))) static inline int problem(occlum_error *error,
                                                                const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    for (unsigned char *at = (unsigned char *)error->message; *at; at++) {
        if (at[0] == 0xc2 && at[1] >= 0x80 && at[1] < 0xa0)
            at[0] = at[1] = '?';
        else if (*at < ' ' || *at == 0x7f)
            *at = '?';
    }
    error->refused = 0;
    return -1;
}

#endif
