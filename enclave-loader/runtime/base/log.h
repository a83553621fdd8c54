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

    struct mutex mutex; /* guards the rest */
    struct explanation *explained;
    int explained_count;
};

void log_free(struct log *log);

/* Whom lines are about. */
struct log_source {
    struct log *log;
    int id;
    char name[128];
    const _Atomic bool *given_up; /* once set, a line waits at most a second for room */
};

/* `what` is one of OCCLUM_LOG_*. */
__attribute__((format(printf, 3, 4))) void log_line(const struct log_source *source, unsigned what,
                                                    const char *format, ...);

/* Call this when a call fails. If a limit of the host's was the cause, it says so, once. */
void log_shortage(const struct log_source *source, int error);

/*
 * Says what the present system call was denied, and which option would allow it. It does nothing
 * unless the host asked for explanations, and says each thing once. Any lock may be held. Only a
 * call's first explanation counts, and only if the call then fails.
 *
 *     explain("%s is read-only: grant it without :ro", path);
 */
__attribute__((cold, format(printf, 1, 2))) void explain(const char *format, ...);

/* Whether `explain` would speak. For a text that is dear to prepare. */
bool explaining(void);

/* The gate puts these around a call. The second writes the line, when no lock is held. */
void explain_begin(void);
void explain_end(const struct log_source *source, bool failed);

/* Fills in a public function's error, and returns -1. */
__attribute__((format(printf, 2, 3))) int fail(occlum_error *error, const char *format, ...);

#endif
