/*
 * Shuffling a program that has a table of pieces: the loader's duty 18.
 *
 * The pieces run in a copy, somewhere in the arena, which lies below the code and outside the
 * address space. The code's own range, its home, holds only the labels and jumps into the copy. The
 * current copy is listed among the domain's code, and may be read by the rules of live/code.h.
 */
#ifndef DOMAIN_SHUFFLE_H
#define DOMAIN_SHUFFLE_H

#include "base/log.h"
#include "domain/domain.h"

struct layout {
    occlum_layout drawn;
    uint8_t *copy, *home; /* staging pages, or NULL */
};

struct shuffle {
    struct image *image; /* kept, for its table */
    uint64_t arena_start, arena_end;
    struct module copy;
    struct layout *current;
    long charged; /* bytes */

    struct mutex busy; /* held for the whole of a switch. It guards these three. */
    struct layout layouts[2];
    uint32_t *random;
    uint64_t switches;

    /* timer.c */
    int64_t interval;
    struct host_thread timer;
    struct log_source log;
    _Atomic bool used; /* a thread has entered the current layout */
    _Atomic bool idle, ending;
    struct mutex lock; /* for the condition */
    struct condition changed;
};

/* How many bytes of the window to set aside for an image's arena, of `room` that are left. */
uint64_t shuffle_arena_size(const struct image *image, uint64_t room);

/* For a domain that does not run yet, with that many free bytes below its code. May set *why. */
int shuffle_init(struct domain *domain, uint64_t arena_size, const char **why);

/* The same for a fork that has its parent's control words. The caller holds the parent's lock. */
int shuffle_fork(struct domain *child, const struct domain *parent);

/* For a domain that will not run again. */
void shuffle_end(struct domain *domain);

/*
 * Switches to a new layout, and has dropped the old one when it returns. As for stop_all. It does
 * nothing if the source has given up by its turn, or a kill would wait for a switch by each thread.
 */
int shuffle_now(struct domain *domain, const struct log_source *log);

/* NULL, or what the program has to do with that function's error. */
const char *shuffle_problem(int error);

/* From the current copy to the home, and back. Both keep any address that is in neither. */
uint64_t shuffle_to_home(const struct domain *domain, uint64_t address);
uint64_t shuffle_to_copy(const struct domain *domain, uint64_t address);

/* ---- timer.c --------------------------------------------------------------------------------- */

/* Switches every `interval` nanoseconds from now on, unless that is 0. */
int shuffle_every(struct domain *domain, int64_t interval, struct log *log, const char *name);
void shuffle_stop_timer(struct shuffle *shuffle);

void shuffle_wake(struct shuffle *shuffle);

/* A thread calls this as it enters. */
static inline void shuffle_note_use(struct shuffle *shuffle)
{
    if (!shuffle->used)
        shuffle_wake(shuffle);
}

#endif
