/* The signing keys whose programs may use something that has a name, by their IDs. */
#ifndef FILE_ACCESS_LIST_H
#define FILE_ACCESS_LIST_H

#include <errno.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { KEY_ID = 32, MAX_KEYS = 16 };

/* It only grows, so it is read with no lock. The first key is the creator's. */
struct access_list {
    _Atomic int count;
    uint8_t keys[MAX_KEYS][KEY_ID];
};

static inline void access_list_init(struct access_list *list, const uint8_t creator[KEY_ID])
{
    memcpy(list->keys[0], creator, KEY_ID);
    list->count = 1;
}

static inline bool access_list_has(const struct access_list *list, const uint8_t key[KEY_ID])
{
    for (int i = 0; i < list->count; i++)
        if (!memcmp(list->keys[i], key, KEY_ID))
            return true;
    return false;
}

static inline bool access_list_made_by(const struct access_list *list, const uint8_t key[KEY_ID])
{
    return !memcmp(list->keys[0], key, KEY_ID);
}

/* `key` asks. One thread at a time may call it. */
static inline int access_list_add(struct access_list *list, const uint8_t key[KEY_ID],
                                  const uint8_t added[KEY_ID])
{
    if (!access_list_made_by(list, key))
        return -EACCES;
    if (access_list_has(list, added))
        return 0;
    if (list->count == MAX_KEYS)
        return -ENOSPC;
    memcpy(list->keys[list->count], added, KEY_ID);
    list->count++;
    return 0;
}

#endif
