/* Who a process says it is. These numbers change as on Linux, and mean nothing to the host. */
#ifndef BASE_USER_H
#define BASE_USER_H

#include <stdatomic.h>
#include <stdbool.h>

enum { MAX_GROUPS = 32 }; /* musl's NGROUPS_MAX */
#define KEEP_ID ((unsigned)-1)

/* Any thread may read these. To change them, or to use the groups, takes the owner's lock. */
struct ids {
    _Atomic unsigned real, effective, saved, files;
};

struct user {
    struct ids uid, gid;
    unsigned groups[MAX_GROUPS];
    int group_count;
    unsigned host_uid, host_gid; /* whom it acts as on the host, whatever the others say */
};

void user_init(struct user *user, unsigned uid, unsigned gid);

static inline bool user_is_root(const struct user *user)
{
    return user->uid.effective == 0;
}

/* As setuid, setreuid, setresuid and setfsuid, or the same for groups. */
int ids_set(struct ids *ids, bool root, unsigned id);
int ids_set_two(struct ids *ids, bool root, unsigned real, unsigned effective);
int ids_set_three(struct ids *ids, bool root, unsigned real, unsigned effective, unsigned saved);
unsigned ids_set_files(struct ids *ids, bool root, unsigned id);

#endif
