/* The addresses that the host has granted. */
#ifndef NET_IP_GRANTS_H
#define NET_IP_GRANTS_H

#include "net/ip/endpoint.h"

/* Each grant is for one of these. */
enum use { TCP_CONNECT, TCP_LISTEN, UDP_CONNECT, UDP_LISTEN };

bool grants_any(const struct network *network, enum use use);
bool grants_any_loopback(const struct network *network, enum use use);

/*
 * Returns 0 or -EACCES, which it explains. It may first wait for the host to look up a granted
 * name, and so give -EINTR.
 */
int grants_check(struct network *network, struct waiter *waiter, enum use use,
                 struct endpoint endpoint);

/* The same by what is known already, however old, and in silence. */
bool grants_cover(const struct network *network, enum use use, struct endpoint endpoint);

#endif
