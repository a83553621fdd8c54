/* Names, looked up as the host's own programs do. */
#include "platform/linux/linux.h"
#include "platform/network.h"

#include <netdb.h>

int platform_look_up(const char *name, struct in6_addr *found, int room)
{
    const struct addrinfo hints = {.ai_flags = AI_ADDRCONFIG, .ai_socktype = SOCK_STREAM};
    struct addrinfo *list;
    int count = 0, error = getaddrinfo(name, NULL, &hints, &list);
    if (error)
        return error == EAI_NONAME || error == EAI_NODATA || error == EAI_ADDRFAMILY ? 0 : -EAGAIN;
    for (const struct addrinfo *each = list; each && count < room; each = each->ai_next) {
        if (each->ai_family == AF_INET6) {
            found[count++] = ((const struct sockaddr_in6 *)each->ai_addr)->sin6_addr;
        } else if (each->ai_family == AF_INET) {
            found[count] = (struct in6_addr){.s6_addr = {[10] = 0xff, 0xff}};
            found[count++].s6_addr32[3] =
                ((const struct sockaddr_in *)each->ai_addr)->sin_addr.s_addr;
        }
    }
    freeaddrinfo(list);
    return count;
}
