/* A process as files and file systems see it: who asks. */
#ifndef FILE_CALLER_H
#define FILE_CALLER_H

#include "base/user.h"
#include "file/access_list.h"

#include <sys/stat.h>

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

#endif
