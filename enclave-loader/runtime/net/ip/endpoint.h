/* An IP address and a port, in the one form that is checked. */
#ifndef NET_IP_ENDPOINT_H
#define NET_IP_ENDPOINT_H

#include "net/socket.h"

#include <string.h>

struct endpoint {
    struct in6_addr ip; /* an IPv4 address is mapped, however the program wrote it */
    uint16_t port;
};

static inline bool ip_is_v4(struct in6_addr ip)
{
    return !memcmp(&ip, "\0\0\0\0\0\0\0\0\0\0\xff\xff", 12);
}

static inline bool ip_equal(struct in6_addr a, struct in6_addr b)
{
    return !memcmp(&a, &b, sizeof a);
}

static inline bool endpoint_equal(struct endpoint a, struct endpoint b)
{
    return a.port == b.port && ip_equal(a.ip, b.ip);
}

struct in6_addr ip_from_v4(struct in_addr v4);
struct in6_addr ip_loopback(bool v4);
bool ip_is_loopback(struct in6_addr ip);
bool ip_is_any(struct in6_addr ip); /* 0.0.0.0 or :: */

/* Gives -EINVAL or -EAFNOSUPPORT for what is no such address. */
int endpoint_from(struct endpoint *endpoint, const struct address *address);

/* What the host is given: the endpoint and nothing else, in the family that the program used. */
struct address endpoint_address(struct endpoint endpoint, int family);

/* As a grant spells it. */
struct endpoint_text {
    char text[INET6_ADDRSTRLEN + sizeof "[]:65535"];
};
struct endpoint_text endpoint_text(struct endpoint endpoint);

#endif
