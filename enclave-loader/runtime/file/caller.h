/* A process as files and file systems see it: who asks. */
#ifndef FILE_CALLER_H
#define FILE_CALLER_H

#include "base/user.h"
#include "file/access_list.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

struct caller {
    struct process *process; /* for what the upper layers mount */
    const uint8_t *key;      /* the ID of the key that signed its program */
    const struct user *user;
    struct store *store; /* its job's files in memory */
};

/* With no lock: against a setgroups, it may see a mixture of the old list and the new. */
static inline bool caller_in_group(const struct caller *caller, unsigned group)
{
    bool found = group == caller->user->gid.files;
    for (int i = 0; i < caller->user->group_count && i < MAX_GROUPS; i++)
        found |= group == caller->user->groups[i];
    return found;
}

/* Whether the file's mode gives these R_OK, W_OK and X_OK. */
static inline bool caller_may(const struct caller *caller, const struct stat *file, int wanted)
{
    unsigned mode = file->st_mode, user = caller->user->uid.files;
    unsigned given = !user                                   ? 06 | (S_ISDIR(mode) || (mode & 0111))
                     : user == file->st_uid                  ? mode >> 6
                     : caller_in_group(caller, file->st_gid) ? mode >> 3
                                                             : mode;
    return !((unsigned)wanted & ~given);
}

/* What chmod, utimensat or chown asks for. */
struct change {
    enum { CHANGE_MODE, CHANGE_TIMES, CHANGE_OWNER } what;
    unsigned mode;
    struct timespec times[2];
    unsigned user, group; /* or KEEP_ID */
};

static inline bool may_chown(const struct caller *caller, const struct stat *file,
                             const struct change *change)
{
    bool owns = caller->user->uid.files == file->st_uid;
    return !caller->user->uid.files ||
           ((change->user == KEEP_ID || (owns && change->user == file->st_uid)) &&
            (change->group == KEEP_ID ||
             (owns && (change->group == file->st_gid || caller_in_group(caller, change->group)))));
}

/* 0, or Linux's refusal, by the file's owner and mode. */
static inline int caller_may_change(const struct caller *caller, const struct stat *file,
                                    const struct change *change)
{
    const struct timespec *times = change->times;
    bool owns = !caller->user->uid.files || caller->user->uid.files == file->st_uid;
    if (change->what != CHANGE_TIMES)
        return (change->what == CHANGE_MODE ? owns : may_chown(caller, file, change)) ? 0 : -EPERM;
    for (int i = 0; i < 2; i++)
        if (times[i].tv_nsec != UTIME_NOW && times[i].tv_nsec != UTIME_OMIT &&
            (uint64_t)times[i].tv_nsec >= 1000000000)
            return -EINVAL;
    bool only_now = times[0].tv_nsec == UTIME_NOW && times[1].tv_nsec == UTIME_NOW;
    return owns ? 0 : !only_now ? -EPERM : caller_may(caller, file, W_OK) ? 0 : -EACCES;
}

#endif
