/* Messages. Names come from files and programs, so control characters in them are replaced. */
#ifndef BASE_LOG_H
#define BASE_LOG_H

#include "occlum_runtime.h"
#include "platform/platform.h"

/* Where lines go, as occlum_set_log gave it. */
struct log {
    int file;
    unsigned what;
    char prefix[64];
    _Atomic unsigned shortages; /* a bit for each that has been reported */
};

/* Whom lines are about. */
struct log_source {
    struct log *log;
    int id;
    char name[128];
    const _Atomic bool *given_up; /* once set, a line waits at most a second for room */
};

/* `what` is OCCLUM_LOG_FAULTS or OCCLUM_LOG_CALLS. */
__attribute__((format(printf, 3, 4))) void log_line(const struct log_source *source, unsigned what,
                                                    const char *format, ...);

/* Call this when a call fails. If a limit of the host's was the cause, it says so, once. */
void log_shortage(const struct log_source *source, int error);

/* Fills in a public function's error, and returns -1. */
__attribute__((format(printf, 2, 3))) int fail(occlum_error *error, const char *format, ...);

#endif
