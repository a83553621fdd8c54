#include "net/ip/endpoint.h"

#include <arpa/inet.h>
#include <stdio.h>

enum { V4_AT = 12 }; /* in a mapped address */

struct in6_addr ip_from_v4(struct in_addr v4)
{
    struct in6_addr ip = {.s6_addr = {[10] = 0xff, 0xff}};
    memcpy(ip.s6_addr + V4_AT, &v4, sizeof v4);
    return ip;
}

struct in6_addr ip_loopback(bool v4)
{
    return v4 ? (struct in6_addr){.s6_addr = {[10] = 0xff, 0xff, 127, 0, 0, 1}}
              : (struct in6_addr){.s6_addr = {[15] = 1}};
}

bool ip_is_loopback(struct in6_addr ip)
{
    return ip_is_v4(ip) ? ip.s6_addr[V4_AT] == 127 : ip_equal(ip, ip_loopback(false));
}

bool ip_is_any(struct in6_addr ip)
{
    return ip_equal(ip, (struct in6_addr){0}) || ip_equal(ip, ip_from_v4((struct in_addr){0}));
}

int endpoint_from(struct endpoint *endpoint, const struct address *address)
{
    bool v6 = address->any.sa_family == AF_INET6;
    if (address->size < (v6 ? offsetof(struct sockaddr_in6, sin6_scope_id) : sizeof address->v4))
        return -EINVAL;
    if (!v6 && address->any.sa_family != AF_INET)
        return -EAFNOSUPPORT;
    endpoint->ip = v6 ? address->v6.sin6_addr : ip_from_v4(address->v4.sin_addr);
    endpoint->port = __builtin_bswap16(v6 ? address->v6.sin6_port : address->v4.sin_port);
    return 0;
}

struct address endpoint_address(struct endpoint endpoint, int family)
{
    const uint16_t port = __builtin_bswap16(endpoint.port);
    struct address address = {.storage = {0}};
    if (family == AF_INET6) {
        address.v6 = (struct sockaddr_in6){AF_INET6, port, .sin6_addr = endpoint.ip};
        address.size = sizeof address.v6;
    } else {
        address.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = port};
        memcpy(&address.v4.sin_addr, endpoint.ip.s6_addr + V4_AT, sizeof address.v4.sin_addr);
        address.size = sizeof address.v4;
    }
    return address;
}

struct endpoint_text endpoint_text(struct endpoint endpoint)
{
    struct endpoint_text result;
    char ip[INET6_ADDRSTRLEN];
    bool v4 = ip_is_v4(endpoint.ip);
    inet_ntop(v4 ? AF_INET : AF_INET6, endpoint.ip.s6_addr + (v4 ? V4_AT : 0), ip, sizeof ip);
    snprintf(result.text, sizeof result.text, v4 ? "%s:%u" : "[%s]:%u", ip, endpoint.port);
    return result;
}
