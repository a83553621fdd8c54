/* A granted name, and the addresses that the host has found for it. */
#ifndef NET_IP_HOST_NAME_H
#define NET_IP_HOST_NAME_H

#include "net/ip/endpoint.h"

bool host_name_is_valid(const char *text);

/* Case and a final dot do not matter. The first finds or adds; both may give NULL. */
struct host_name *host_name_add(struct host_name **list, const char *text);
struct host_name *host_name_find(struct host_name *list, const char *text);
void host_names_free(struct host_name **list);

/* Asks the host again unless it has just answered. Returns 0, -EAGAIN or -EINTR. */
int host_name_refresh(struct host_name *name, struct waiter *waiter);

/* Whether the name has had the address in the last minute. */
bool host_name_has(struct host_name *name, struct in6_addr ip, bool however_old);

/* The latest answer. */
int host_name_addresses(struct host_name *name, struct in6_addr found[MAX_ADDRESSES]);

#endif
