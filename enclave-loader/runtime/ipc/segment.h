/*
 * System V shared memory. A segment is an open file that no descriptor names: its table holds it
 * until it is removed, and so does each mapping. Its creator's quota pays for it until it is gone.
 */
#ifndef IPC_SEGMENT_H
#define IPC_SEGMENT_H

#include "file/file.h"

#include <sys/shm.h>

/* The segments of one job. Its last process removes them all. */
struct segments *segments_new(void);
struct segments *segments_join(struct segments *table);
void segments_leave(struct segments *table);

struct segment_user {
    struct segments *table;
    const struct caller *caller;
    int pid;
};

/* As shmget. */
int segment_find(struct segment_user user, int key, uint64_t size, int flags, struct quota *quota);

/* Gives the segment, held, for a mapping. */
int segment_attach(struct segment_user user, int id, bool writes, struct file **file);

/* In bytes; 0 for any other kind of file. */
uint64_t segment_size(const struct file *file);
void segment_note_detach(struct file *file, int pid);

/* As shmctl. Only IPC_STAT and IPC_SET use `status`. */
int segment_control(struct segment_user user, int id, int command, struct shmid_ds *status);
int segment_allow(struct segment_user user, int id, const uint8_t added[KEY_ID]);

#endif
