/*
 * The host's resolver is only ever given the text of a grant, at most once a second, so no text
 * of a program's reaches it. It runs on a thread of its own, since nothing can interrupt it.
 */
#include "net/ip/host_name.h"

#include "platform/network.h"

#include <stdlib.h>

enum { MAX_NAME = 253, REMEMBERED = 2 * MAX_ADDRESSES };

#define ANSWER_LASTS SECOND
#define ADDRESS_LASTS (60 * SECOND) /* a name may give only some of its addresses each time */

struct host_name {
    struct host_name *next;
    char text[MAX_NAME + 2];
    bool is_localhost;
    struct event answered;

    struct mutex mutex; /* guards the rest */
    struct host_thread thread;
    bool has_thread, asking;
    int64_t answered_at;
    int count; /* of the latest answer, or -EAGAIN */
    struct in6_addr latest[MAX_ADDRESSES];
    struct known {
        struct in6_addr ip;
        int64_t until; /* 0 if unused */
    } known[REMEMBERED];
};

bool host_name_is_valid(const char *text)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_";
    const char *label = text;
    if (strlen(text) > MAX_NAME)
        return false;
    for (size_t length; (length = strspn(label, allowed)); label += length + 1) {
        /* The host would take 127.1 or 0x7f000001 for an address. */
        if (!label[length] || !strcmp(label + length, "."))
            return strspn(label, "0123456789") < length && strncmp(label, "0x", 2) &&
                   strncmp(label, "0X", 2);
        if (label[length] != '.')
            break;
    }
    return false;
}

static char lower(char c)
{
    return c >= 'A' && c <= 'Z' ? (char)(c - 'A' + 'a') : c;
}

static bool same_name(const char *a, const char *b)
{
    for (; *a && lower(*a) == lower(*b); a++)
        b++;
    return (!*a && (!*b || !strcmp(b, "."))) || (!*b && !strcmp(a, "."));
}

struct host_name *host_name_find(struct host_name *list, const char *text)
{
    while (list && !same_name(list->text, text))
        list = list->next;
    return list;
}

struct host_name *host_name_add(struct host_name **list, const char *text)
{
    struct host_name *name = host_name_find(*list, text);
    if (name || !(name = calloc(1, sizeof *name)))
        return name;
    strcpy(name->text, text);
    if ((name->is_localhost = same_name(text, "localhost"))) {
        for (; name->count < 2; name->count++) {
            name->latest[name->count] = ip_loopback(!name->count);
            name->known[name->count] = (struct known){ip_loopback(!name->count), NEVER};
        }
    }
    name->next = *list;
    return *list = name;
}

void host_names_free(struct host_name **list)
{
    for (struct host_name *name; (name = *list); free(name)) {
        *list = name->next;
        if (name->has_thread)
            platform_thread_join(name->thread);
    }
}

static void remember_locked(struct host_name *name, struct in6_addr ip)
{
    struct known *slot = name->known;
    for (int i = 1; i < REMEMBERED && !ip_equal(slot->ip, ip); i++)
        if (ip_equal(name->known[i].ip, ip) || name->known[i].until < slot->until)
            slot = &name->known[i];
    *slot = (struct known){ip, name->answered_at + ADDRESS_LASTS};
}

static void *ask(void *argument)
{
    struct host_name *name = argument;
    struct in6_addr found[MAX_ADDRESSES];
    int count = platform_look_up(name->text, found, MAX_ADDRESSES);
    mutex_lock(&name->mutex);
    name->asking = false;
    name->answered_at = platform_now(CLOCK_MONOTONIC);
    name->count = count < 0 ? count : 0;
    for (int i = 0; i < count; i++)
        if (!ip_is_any(found[i])) /* a blocked name's address, which leads to the host itself */
            remember_locked(name, name->latest[name->count++] = found[i]);
    mutex_unlock(&name->mutex);
    event_notify(&name->answered);
    return NULL;
}

int host_name_refresh(struct host_name *name, struct waiter *waiter)
{
    if (name->is_localhost)
        return 0;
    const int64_t stale = platform_now(CLOCK_MONOTONIC) - ANSWER_LASTS;
    for (;;) {
        uint32_t sequence = name->answered.sequence;
        mutex_lock(&name->mutex);
        bool fresh = name->answered_at && name->answered_at > stale;
        if (!fresh && !name->asking) {
            if (name->has_thread)
                platform_thread_join(name->thread);
            name->asking = name->has_thread = platform_thread_start(&name->thread, ask, name);
        }
        bool waits = !fresh && name->asking;
        mutex_unlock(&name->mutex);
        if (!waits)
            return fresh ? 0 : -EAGAIN;
        if (event_wait(&name->answered, sequence, waiter) == -EINTR) {
            waiter->was_ready = true; /* on Linux this is no part of the call, so start again */
            return -EINTR;
        }
    }
}

bool host_name_has(struct host_name *name, struct in6_addr ip, bool however_old)
{
    const int64_t now = however_old ? 0 : platform_now(CLOCK_MONOTONIC);
    bool has = false;
    mutex_lock(&name->mutex);
    for (int i = 0; i < REMEMBERED && !has; i++)
        has = name->known[i].until > now && ip_equal(name->known[i].ip, ip);
    mutex_unlock(&name->mutex);
    return has;
}

int host_name_addresses(struct host_name *name, struct in6_addr found[MAX_ADDRESSES])
{
    mutex_lock(&name->mutex);
    int count = name->count;
    memcpy(found, name->latest, sizeof name->latest);
    mutex_unlock(&name->mutex);
    return count;
}
